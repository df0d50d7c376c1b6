// One thread for each airport. Many of them append to the same region's list.
__global__ void collect(nestra::Vec<Catchment>* all, const nestra::Vec<Airport>* airports) {
    for (auto i : nestra::grid(airports->size())) {
        const Airport& airport = (*airports)[i];
        for (Catchment& catchment : *all)
            if (contains(catchment.region, airport.place)) {
                nestra::String label;
                label += airport.code;
                label += " ";
                label += airport.name;
                catchment.airports.atomic_push_back(nestra::move(label));
            }
    }
}

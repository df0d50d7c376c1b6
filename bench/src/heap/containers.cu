__global__ void push(nestra::Vec<nestra::Vec<unsigned>>* rows) {
    for (auto i : nestra::grid(rows->size()))
        for (unsigned j = 0; j < i % 65; j++)
            (*rows)[i].push_back(i + j);
}

__global__ void append(nestra::Vec<unsigned>* list, size_t count) {
    for (auto i : nestra::grid(count))
        list->atomic_push_back(i);
}

__global__ void lengthen(nestra::Vec<nestra::Vec<float>>* rows) {
    for (auto i : nestra::grid(rows->size()))
        (*rows)[i].push_back(i % 1000);
}

// One step of a breadth-first search: every airport that is `hops` away claims its neighbours.
__global__ void expand(Network* network, unsigned hops) {
    for (auto i : nestra::grid(network->airports.size())) {
        Airport& airport = *network->airports[i];
        if (*(volatile unsigned*)&airport.hops != hops)
            continue;
        for (auto& destination : airport.routes)
            if (atomicCAS(&destination->hops, UNREACHED, hops + 1) == UNREACHED)
                atomicAdd(&network->reached, 1);
    }
}

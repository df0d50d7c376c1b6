__global__ void count(unsigned long long* total, unsigned step) { atomicAdd(total, step); }

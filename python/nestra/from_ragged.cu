// Makes rows of `T` from one array of `count` values and one of offsets of the type `Offset`.

__device__ nestra::Vec<T> row(size_t i, const T* values, long long count, const Offset* offsets) {
    const long long start = offsets[i], end = offsets[i + 1];
    NESTRA_ASSERT(0 <= start && start <= end && end <= count,
                  "row {} runs from {} to {}, and there are {} values", i, start, end, count);
    nestra::Vec<T> elements;
    elements.resize(end - start);
    for (long long at = start; at < end; at++)
        elements.data()[at - start] = values[at];
    return elements;
}

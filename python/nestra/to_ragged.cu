// Gathers rows of `T` into one array of values and one of offsets. The offsets are a scan in two
// levels: the host adds up the totals of groups of `group` rows.

/// Returns the number of elements in the rows from `first` up to `end`.
__device__ long long elements(const nestra::Vec<nestra::Vec<T>>& rows, size_t first, size_t end) {
    long long total = 0;
    for (size_t row = first; row < end && row < rows.size(); row++)
        total += rows[row].size();
    return total;
}

__device__ long long total(size_t i, const nestra::Vec<nestra::Vec<T>>* rows, size_t group) {
    return elements(*rows, i * group, (i + 1) * group);
}

__device__ long long offset(size_t i, const nestra::Vec<nestra::Vec<T>>* rows, size_t group,
                            const nestra::Vec<long long>* starts) {
    return (*starts)[i / group] + elements(*rows, i - i % group, i);
}

/// Returns element `i` of all rows. A thread for each element keeps long rows from being slow.
__device__ T value(size_t i, const nestra::Vec<nestra::Vec<T>>* rows,
                   const nestra::Vec<long long>* offsets) {
    size_t low = 0, high = rows->size();
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        (size_t((*offsets)[middle]) <= i ? low : high) = middle;
    }
    return (*rows)[low][i - (*offsets)[low]];
}

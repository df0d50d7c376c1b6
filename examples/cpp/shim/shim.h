/* A C interface to one kernel and its data. shim.cu implements it, and C and Fortran call it. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

struct Row {
    float* values;
    int count;
};

struct Table {
    struct Row* rows;
    int count;
};

/* Returns the table on the device, or null after printing why that has failed. */
struct Table* table_upload(const struct Table* host);
void table_scale(struct Table* device, float factor);
/* Overwrites `host`, and frees `device`. Returns 0, or 1 after printing why that has failed. */
int table_finish(struct Table* device, struct Table* host);

#ifdef __cplusplus
}
#endif

/* Calls the shim from C. */
#include "shim.h"

#include <stdio.h>

int main(void) {
    float a[] = {1, 2}, b[] = {3};
    struct Row rows[] = {{a, 2}, {b, 1}};
    struct Table host = {rows, 2}, *device = table_upload(&host);
    if (!device)
        return 1;
    table_scale(device, 10);
    if (table_finish(device, &host))
        return 1;
    printf("%g %g %g\n", a[0], a[1], b[0]);
    return a[1] != 20 || b[0] != 30;
}

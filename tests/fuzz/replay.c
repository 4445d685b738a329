// Stands in for libFuzzer: runs the target on each file, and prints how many it has accepted.
#include <stdio.h>
#include <sys/stat.h>

#include "target.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        struct stat status;
        FILE *file = fopen(argv[i], "rb");
        if (!file || fstat(fileno(file), &status) != 0)
            abort();
        uint8_t *bytes = malloc((size_t)status.st_size);
        LLVMFuzzerTestOneInput(bytes, fread(bytes, 1, (size_t)status.st_size, file));
        free(bytes);
        fclose(file);
    }
    printf("%u\n", accepted_inputs);
    return 0;
}

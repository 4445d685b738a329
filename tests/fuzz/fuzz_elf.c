// All that `inspect` reads: ELF tables, unwinding entries, machine code and embedded graphs.
#include "host/scratch.h"
#include "image/elf_file.h"
#include "report/inspection.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static FILE *nowhere;
    nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
    const char *path = file_with(bytes, size);
    uint64_t address;
    (void)elf_check_program(path, &(Error){0});
    (void)elf_address_of_offset(path, size / 2, &address);
    Error error = {0};
    Inspection inspection = {0};
    bool ok = inspection_add(&inspection, path, &(PredictOptions){.jobs = 1}, &error);
    inspection_conclude(&inspection);
    if (ok)
        inspection_print(&inspection, nowhere);
    require_reason(ok && inspection_write_json(&inspection, nowhere, &error), &error);
    inspection_free(&inspection);
    scratch_remove();
    return 0;
}

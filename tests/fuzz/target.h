// What the fuzz targets share.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "host/files.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

// The path of a file in memory that holds the bytes, until the next call.
const char *file_with(const uint8_t *bytes, size_t size);

// A library that has the bytes at address 0, as `symbol`, and a function for each word in them.
void library_open(ModelFile *library, const uint8_t *bytes, size_t size, const char *symbol);
void library_close(ModelFile *library);

// Aborts unless a failure has a message for the user, and is not one of our own.
void require_reason(bool ok, const Error *error);
// How many inputs have been taken.
extern unsigned accepted_inputs;

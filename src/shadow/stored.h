#pragma once

#include "shadow/machine.h"

// The tags of the page, which the caller may change. NULL if the interpreter has never written it.
Tag *machine_page_tags(Machine *machine, uint64_t address);

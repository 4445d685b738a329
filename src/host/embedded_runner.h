#pragma once

extern const char runner_program[], runner_program_end[];
extern const char runner_archive[], runner_archive_end[];

// Tidying up when a signal, such as that of Ctrl-C, ends the process.
#pragma once

// `tidy` may make system calls only. It is registered once, however often it is given.
void on_interruption(void (*tidy)(void));

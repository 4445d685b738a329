// Text that comes from a file or a program, and so may be anything.
#pragma once

// Puts `?` in place of each byte that is no UTF-8, or is part of a character that steers a
// terminal, ends a line or turns the writing around. Returns `text`.
char *text_make_printable(char *text);

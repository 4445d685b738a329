// The runner is built into bin2onnx: as a program, and as an archive to link with object files.
#include "host/embedded_runner.h"

#include "support/embed.h"

EMBED(runner_program, RUNNER_PROGRAM);
EMBED(runner_archive, RUNNER_ARCHIVE);

# A thin layer over CMake. Each target first installs what it lacks; `make SETUP=:` does not.
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
SETUP ?= tools/setup
PYTEST_FLAGS ?=
BENCH_FLAGS ?=
SOAK_FLAGS ?= --count 500
FUZZ_FLAGS ?= --seconds 600

export ORT_DISABLE_TELEMETRY := 1

VENV := .venv/bin
DEMO := build/demo
C_FILES = $(sort $(shell find src tests tools -name '*.[ch]' -o -name '*.inc' -o -name '*.[ch]pp'))
# CMake does not build these, so clang-tidy needs to be told their flags.
LOOSE_C_FILES = $(filter-out src/% tests/unit/% tests/fuzz/%,$(filter %.c,$(C_FILES)))
LOOSE_C_FLAGS = -std=gnu11 -Wall -Wextra -mavx2 -mfma -mavx512f \
	-DMODEL_INPUTS=1 -DMODEL_OUTPUTS=1 -DMODEL_INPUT_SIZES=4 -DMODEL_INPUT_TYPES=2,32,1,1 \
	-DMODEL_TENSOR_TYPES=2,32,2,32 -DMODEL_TENSOR_COUNTS=1,1 -DMODEL_INPUT_FORMS=0 \
	-DMODEL_PARAMETERS=void -DMODEL_ARGUMENTS= -DMODEL_ONNX_TYPES=1,1 -DMODEL_TENSOR_RANKS=1,1 \
	-DMODEL_TENSOR_DIMS=1,1 -DMODEL_TENSOR_NAMES='"x","y"' -DPYTHON_HOME='L"/usr"' \
	-isystem.venv/engines/openvino/openvino/include \
	-isystem$(shell $(VENV)/python -c 'import sysconfig; print(sysconfig.get_path("include"))') \
	$(addprefix -isystem,$(shell $(VENV)/tvm-ffi-config --includedir --dlpack-includedir))
OPENCV_FLAGS = $(filter-out -std=%,$(LOOSE_C_FLAGS)) -isystem/usr/include/opencv4 \
	-D_Noreturn='[[noreturn]]'
TIDY = xargs -P $(JOBS) -I{} clang-tidy --quiet --extra-arg=-fno-caret-diagnostics {}

# The targets share apt, .venv and the build folders. Each is parallel within itself.
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory
.PHONY: all install deb demo bench soak fuzz test test-unit test-e2e test-build lint lint-format lint-tidy \
	lint-python format clean setup-build setup-tools setup-test setup-lint setup-fuzz setup-deb

all: setup-build
	cmake -S . -B build --log-level=WARNING
	cmake --build build --parallel $(JOBS)

install: all
	cmake --install build --prefix "$(PREFIX)"

deb: all setup-deb
	cd build && cpack

demo: all setup-tools
	@mkdir -p $(DEMO)
	tools/make-model demo -o $(DEMO)/source.onnx --input $(DEMO)/input.raw
	tools/compile-model $(DEMO)/source.onnx --with tvm-relax -o $(DEMO)/program
	build/bin2onnx decompile -o $(DEMO)/recovered.onnx -- $(DEMO)/program $(DEMO)/input.raw

bench: all setup-tools
	tools/bench $(BENCH_FLAGS)

soak: all setup-tools
	tools/soak $(SOAK_FLAGS)
	$(if $(filter --mutate --hosts --with%,$(SOAK_FLAGS)),,tools/soak --hosts $(SOAK_FLAGS))

fuzz: setup-fuzz
	cmake -S . -B build-fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang -DBIN2ONNX_FUZZ=ON \
		-DBIN2ONNX_SANITIZE=ON
	cmake --build build-fuzz --parallel $(JOBS) --target fuzzers
	tools/fuzz $(FUZZ_FLAGS)

test: test-unit test-e2e

test-build: setup-test
	cmake -S . -B build-test --log-level=WARNING -DBIN2ONNX_TESTS=ON -DBIN2ONNX_SANITIZE=ON
	cmake --build build-test --parallel $(JOBS)

test-unit: test-build
	ctest --test-dir build-test --parallel $(JOBS) --output-on-failure --no-tests=error

test-e2e: all test-build
	$(VENV)/python -m pytest --numprocesses $(JOBS) --maxprocesses 8 --dist worksteal $(PYTEST_FLAGS)

lint: lint-format lint-python lint-tidy

lint-format: setup-lint
	@echo clang-format --dry-run --Werror ...
	@clang-format --dry-run --Werror $(C_FILES)

lint-python: setup-tools
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy

# The test build has every file's flags, and the generated ONNX header.
lint-tidy: setup-lint test-build
	@echo clang-tidy ...
	@printf '%s\n' $(filter-out $(LOOSE_C_FILES),$(filter %.c,$(C_FILES))) | $(TIDY) -p build-test
	@printf '%s\n' $(LOOSE_C_FILES) | $(TIDY) -- $(LOOSE_C_FLAGS)
	@echo tools/compile_model/host/opencv.cpp | $(TIDY) -- $(OPENCV_FLAGS)

format: setup-lint
	@clang-format -i $(C_FILES)
	$(VENV)/ruff format

clean:
	rm -rf build build-test build-fuzz

setup-build setup-tools setup-test setup-lint setup-fuzz setup-deb: setup-%:
	@$(SETUP) $*

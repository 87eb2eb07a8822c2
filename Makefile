# Each target installs what it needs: missing apt packages, and pinned ones in a virtual environment.
#
#   make          the program (build/plumb), the library and the Python package (build/python)
#   make demo     build, run and check a small model
#   make test     the quick tests; `make test-all` adds the slow ones
#   make lint     formatting, clang-tidy, ruff and mypy; `make format` mends the first
#   make fuzz     each parser under libFuzzer and sanitizers, for FUZZ_SECONDS
#   make sanitize the quick tests under AddressSanitizer and UBSan
#   make races    the tests of threads under ThreadSanitizer
#   make arm      build for aarch64, and run the C++ tests and the founding cases under qemu
#   make wheel    a wheel in dist/ that carries the libraries it needs
#   make triton   dist/triton/plumb, a backend for NVIDIA's Triton Inference Server

PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell nproc)
CLANG_FORMAT ?= clang-format-19
CLANG_TIDY ?= clang-tidy-22
CLANG ?= 22
FUZZ_SECONDS ?= 600
# Without a CUDA toolkit that has cuDNN, the headers and libraries come from PyPI: on a machine with
# a GPU, with CUDA=1, and for a wheel. Otherwise the build is for the CPU only.
CUDA_WHEELS = $(if $(wildcard /usr/local/cuda/include/cudnn.h),,$(VENV)/.requirements-cuda)
CUDA ?= $(if $(shell command -v nvidia-smi),1)

BIN := $(abspath $(VENV))/bin
CMAKE_WITH_CLANG = cmake -G Ninja -DCMAKE_CXX_COMPILER=clang++-$(CLANG)
CPP_FILES = $(shell find include src python tests examples -name '*.h' -o -name '*.c' -o -name '*.cpp' -o -name '*.cuh')

.PHONY: build demo test test-all lint tidy format fuzz sanitize races arm wheel triton packages clang clean
.NOTPARALLEL:

build: build/build.ninja
	cmake --build build -j $(JOBS) --target plumb plumb_python triton_plumb

demo: build/build.ninja
	cmake --build build -j $(JOBS) --target plumb plumb_python
	PYTHONPATH=$(CURDIR)/build/python $(BIN)/python examples/demo.py build/demo

test: $(VENV)/.requirements $(VENV)/.requirements-triton build/build.ninja
	cmake --build build -j $(JOBS)
	ctest --test-dir build --output-on-failure -j $(JOBS)
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

test-all: PYTEST_FLAGS += --slow
test-all: test

lint: $(VENV)/.requirements
	@scripts/install-packages $(CLANG_FORMAT)
	@$(CLANG_FORMAT) --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(MAKE) tidy

# The build generates some headers, and the units that hold each folder's sources.
tidy: build
	@scripts/install-packages $(CLANG_TIDY) $(CLANG_TIDY:clang-tidy-%=libomp-%-dev)
	run-$(CLANG_TIDY) -p build -j $(JOBS) -quiet -hide-progress \
	  -extra-arg=-Wno-unknown-warning-option '^$(CURDIR)/((src|python|tests|examples)/|build/.*/Unity/)'

format: $(VENV)/.requirements
	@scripts/install-packages $(CLANG_FORMAT)
	@$(CLANG_FORMAT) -i $(CPP_FILES)
	$(BIN)/ruff format

fuzz: $(VENV)/.requirements | clang
	$(CMAKE_WITH_CLANG) -B build-fuzz -DPLUMB_FUZZ=ON -DPLUMB_PYTHON=OFF -DPLUMB_CUDA=OFF
	cmake --build build-fuzz -j $(JOBS) --target fuzzers
	$(BIN)/python tests/fuzz/seeds.py build-fuzz/corpus
	cd build-fuzz && ls corpus | xargs -P $(JOBS) -I{} \
	  env ./{} corpus/{} -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_final_stats=1

# Python itself leaks, so only the C++ tests look for leaks. CUDA maps memory into the shadow gap.
# libplumb's RUNPATH to the sanitizers' runtime hides a packaged backend's own libraries.
sanitize: export ASAN_OPTIONS = protect_shadow_gap=0:allocator_may_return_null=1:handle_sigbus=0
sanitize: PYTEST_FLAGS += -k 'not serves_with_its_own_libraries'
sanitize: $(VENV)/.requirements $(VENV)/.requirements-triton | clang
	$(CMAKE_WITH_CLANG) -B build-address -DPLUMB_SANITIZE=address,undefined -DPython_EXECUTABLE=$(BIN)/python
	cmake --build build-address -j $(JOBS)
	ctest --test-dir build-address --output-on-failure -j $(JOBS)
	ASAN_OPTIONS=$$ASAN_OPTIONS:detect_leaks=0 PLUMB_TEST_BUILD=build-address \
	  LD_PRELOAD="$$(clang++-$(CLANG) -print-file-name=libclang_rt.asan-$$(uname -m).so) libstdc++.so.6" \
	  $(BIN)/python -m pytest $(PYTEST_FLAGS)

# OpenMP is not instrumented; Archer tells ThreadSanitizer of its synchronisation.
races: | clang
	$(CMAKE_WITH_CLANG) -B build-thread -DPLUMB_SANITIZE=thread -DPLUMB_PYTHON=OFF
	cmake --build build-thread -j $(JOBS) --target runtime_test cpu_test
	TSAN_OPTIONS=ignore_noninstrumented_modules=1:halt_on_error=1 \
	  OMP_TOOL_LIBRARIES=$$(clang++-$(CLANG) -print-file-name=libarcher.so) \
	  ctest --test-dir build-thread --output-on-failure -R '^(runtime|cpu)$$'

arm: $(VENV)/.requirements build-arm/root build-arm/qemu-aarch64
	cmake -B build-arm -G Ninja --toolchain cmake/aarch64.cmake -DPLUMB_PYTHON=OFF
	cmake --build build-arm -j $(JOBS)
	ctest --test-dir build-arm --output-on-failure -j $(JOBS)
	PLUMB_TEST_BUILD=build-arm \
	  PLUMB_TEST_EMULATOR="$(abspath build-arm/qemu-aarch64) -cpu neoverse-n1 -L $(abspath build-arm/root)" \
	  $(BIN)/python -m pytest tests/cases/test_founding_commands.py

# Unpacked and not installed, which would upgrade the host's own libraries to the same releases.
# Absolute links, such as libm.so, are made to stay inside.
build-arm/root: | packages
	@scripts/install-packages g++-aarch64-linux-gnu mmdebstrap
	rm -rf $@.partial && mkdir -p $@.partial
	mmdebstrap --quiet --variant=extract --architectures=arm64 \
	  --include="libc6-dev libgomp1 $$(grep -E '^(lib|nlohmann).*-dev$$' apt-packages.txt | xargs)" \
	  $$(. /etc/os-release && echo $$VERSION_CODENAME) $@.partial
	find $@.partial/usr -lname '/*' -exec sh -c 'ln -sfr "$$0$$(readlink $$1)" "$$1"' $@.partial {} \;
	mv $@.partial $@

# Debian 13's, which is linked statically. Debian 12's aborts when a forked child starts threads.
build-arm/qemu-aarch64: | build-arm/root
	rm -rf $@.partial
	mmdebstrap --quiet --variant=extract --include=qemu-user trixie $@.partial
	mv $@.partial/usr/bin/qemu-aarch64 $@
	rm -rf $@.partial

wheel: $(VENV)/.requirements-build $(VENV)/.requirements-wheel $(CUDA_WHEELS) | packages
	rm -rf build-wheel/unrepaired
	PATH="$(BIN):$$PATH" pip wheel --no-deps --no-build-isolation --wheel-dir build-wheel/unrepaired .
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir dist build-wheel/unrepaired/*.whl

# In a folder of its own, since it is for machines with a GPU even where this one has none.
triton: $(CUDA_WHEELS) | packages
	cmake -B build-triton -G Ninja -DPLUMB_PYTHON=OFF -DPLUMB_TESTS=OFF
	cmake --build build-triton -j $(JOBS) --target triton_plumb
	cmake --install build-triton --component triton --prefix dist/triton --strip

clean:
	rm -rf build build-fuzz build-address build-thread build-arm build-wheel build-triton dist

packages:
	@scripts/install-packages $(shell cat apt-packages.txt)

clang: | packages
	@scripts/install-packages clang-$(CLANG) llvm-$(CLANG) libclang-rt-$(CLANG)-dev libomp-$(CLANG)-dev

$(BIN)/pip: | packages
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Plumb needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# .requirements-build records that requirements-build.txt is installed, and so on.
$(VENV)/.%: %.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check $(PIP_FLAGS) -r $<
	@touch $@
$(VENV)/.requirements-triton: PIP_FLAGS = --no-deps

build/build.ninja: $(VENV)/.requirements-build $(if $(CUDA),$(CUDA_WHEELS)) | packages
	cmake -B build -G Ninja -DPython_EXECUTABLE=$(BIN)/python
	@touch $@

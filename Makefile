# The everyday commands. `run` and `test` need only Rust: tools/setup sees to the rest.

CARGO ?= cargo
# For `run`, `test`, `selftest` and `lint`, such as `--release` or `--features shaderc`.
CARGO_FLAGS ?=
# `--check` makes `shaders` write nothing, and fail if the SPIR-V is not current.
SHADER_FLAGS ?=
# For `bench`; see tools/bench/README.md.
BENCH_FLAGS ?=
# For `gpus`; see tools/gpus/README.md.
GPUS_FLAGS ?=

EXAMPLES := $(patsubst examples/%.rs,%,$(wildcard examples/*.rs)) \
	$(patsubst examples/%/main.rs,%,$(wildcard examples/*/main.rs))
BURN_FLAGS := $(filter-out --features shaderc,$(CARGO_FLAGS)) --package burn-vkiln
ONLINE_EXAMPLES := embed
SHADER_FOLDERS := $(wildcard shaders docs/shaders examples/shaders tests/shaders tools/bench/shaders)

.PHONY: run test selftest shaders api bench gpus lint

run:
	@tools/setup run
	$(CARGO) run $(CARGO_FLAGS) --example digits

# Any validation message aborts, and the user's own pipeline cache is left alone.
test selftest: export VKILN_VALIDATION := strict
test selftest: export VKILN_CACHE_DIR := $(CURDIR)/target/vkiln-cache
# On lavapipe most of the time goes to compiling, and LLVM takes a fifth less without optimising.
test selftest: export GALLIVM_PERF := nopt
test:
	@tools/setup test
	$(CARGO) test $(CARGO_FLAGS) --no-fail-fast
	@# The model test holds work back on the device only without the layer, which cannot follow that.
	VKILN_VALIDATION=off $(CARGO) test $(CARGO_FLAGS) --lib tests::model
	@for example in $(sort $(filter-out $(ONLINE_EXAMPLES),$(EXAMPLES))); do \
		printf '\nexample %s\n' "$$example"; \
		$(CARGO) run $(CARGO_FLAGS) --quiet --example "$$example" || exit; \
	done
	$(CARGO) test $(filter-out --features shaderc,$(CARGO_FLAGS)) --package vkiln-ort --no-fail-fast
	@# Apart from the rest, because both have an example named digits.
	$(CARGO) test $(BURN_FLAGS) --no-fail-fast
	$(CARGO) run $(BURN_FLAGS) --quiet --example digits
	$(CARGO) run $(BURN_FLAGS) --quiet --example field

# All of `vkiln selftest`, of which `test` runs a sample.
selftest:
	@tools/setup test
	$(CARGO) test $(CARGO_FLAGS) --test selftest every_case_passes -- --ignored

SHADER_TOOL := $(CARGO) run --manifest-path tools/shaders/Cargo.toml

# Left to itself, the shaderc crate would take the system's library, and Debian 12's is too old.
shaders:
ifdef SHADERC_LIB_DIR
	LD_LIBRARY_PATH="$(SHADERC_LIB_DIR)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
		$(SHADER_TOOL) -- $(SHADER_FLAGS) $(SHADER_FOLDERS)
else
	@echo "Building shaderc from source, which takes minutes and needs cmake, git, Python and a C++"
	@echo "compiler. That source is older than shaderc 2026.3, whose exact output CI expects."
	@echo "To use that one (conda-forge has it), set SHADERC_LIB_DIR to the folder of its library."
	$(SHADER_TOOL) --features shaderc/build-from-source -- $(SHADER_FLAGS) $(SHADER_FOLDERS)
endif

# Writes the listings in api/. CI fails if they are not current.
api:
	$(CARGO) run --manifest-path tools/api/Cargo.toml
	VKILN_WRITE_DOCS=1 $(CARGO) test --bin vkiln listing

bench:
	@tools/setup run
	tools/bench/run $(BENCH_FLAGS)

# Compiles the pipelines for GPUs that are not there, and prints their registers and spills.
gpus:
	$(CARGO) build --release --package vkiln-cli --bins --examples
	tools/gpus/run $(or $(CARGO_TARGET_DIR),target)/release $(GPUS_FLAGS)

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(CARGO_FLAGS) --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc $(CARGO_FLAGS) --workspace --no-deps

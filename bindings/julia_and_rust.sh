# The part of ./dev that generates and tests the Julia and Rust bindings. It is sourced, and uses ./dev's functions.
# shellcheck shell=bash disable=SC2154

has_new_julia() { has julia && julia --startup-file=no -e 'exit(VERSION < v"1.10")'; }

# Debian and Ubuntu have no Julia, so it comes from conda-forge.
need_julia() {
  local prefix=$venv/julia package='julia=1.12'
  has_new_julia && return
  [[ -x $prefix/bin/julia ]] || conda_install "$prefix" "$package" ||
    die "could not install Julia; please put version 1.10 or later on the PATH"
  julia() { "$venv/julia/bin/julia" "$@"; } # The folder's other programs stay off the PATH.
}

need_rust() {
  need pkg-config pkg-config
  has cargo || apt_install cargo
  cargo clippy --version &>/dev/null && cargo fmt --version &>/dev/null && return
  if has rustup; then rustup component add clippy rustfmt; else apt_install rust-clippy rustfmt; fi
}

# Unoptimised, since compiling takes nearly all of the tests' time.
run_julia() { julia --startup-file=no --optimize=0 --threads=2 --project=bindings/julia "$@"; }

generate() {
  need_swig
  "$venv/bin/python" bindings/swig/generate.py "$@"
}

check_generated() { # SCRATCH
  say "generated declarations"
  generate --check --probes "$1"
  "${CC:-cc}" -std=c11 -Iinclude -o "$1/layout-c" "$1/layout.c"
  DECLARATIONS=$PWD/bindings/rust/bsgemm-sys/src/generated.rs rustc --edition 2021 -o "$1/layout-rust" "$1/layout.rs"
  "$1/layout-c" >"$1/c.txt"
  "$1/layout-rust" | diff "$1/c.txt" - || die "Rust's constants or structs differ from C's"
  run_julia "$1/layout.jl" "$PWD/bindings/julia/src/generated.jl" | diff "$1/c.txt" - ||
    die "Julia's constants or structs differ from C's"
}

test_julia() { # LIBDIR
  say Julia
  BSGEMM_LIBRARY=$1/libbsgemm.so run_julia bindings/julia/test/runtests.jl
  BSGEMM_LIBRARY=$1/libbsgemm.so run_julia bindings/julia/examples/train_layer.jl
}

test_rust() ( # LIBDIR SCRATCH
  say Rust
  export PKG_CONFIG_PATH=$1/pkgconfig LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export CARGO_TARGET_DIR=$2 CARGO_BUILD_JOBS=$jobs CARGO_NET_OFFLINE=true
  cd bindings/rust
  cargo fmt --all --check
  cargo clippy --quiet --all-targets -- --deny warnings
  RUSTDOCFLAGS='--deny warnings' cargo doc --quiet --no-deps
  cargo test --quiet -- --test-threads "$jobs"
  cargo run --quiet --example train_layer
)

# Against an installed copy of the main build.
test_julia_and_rust() {
  need_julia
  need_rust
  local scratch libdir
  scratch=$(realpath --canonicalize-missing "$build")/languages
  install_library "$scratch/installed"
  libdir=$(find "$scratch/installed" -name libbsgemm.so -printf %h)
  check_generated "$scratch/probes"
  test_julia "$libdir"
  test_rust "$libdir" "$scratch/cargo"
}

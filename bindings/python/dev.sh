# The Python package's part of ./dev, which sources this file.

need_python_headers() {
  [[ -f $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] || apt_install python3-dev
}

# Makes a new virtual environment outside the checkout, and sets `clean` to its folder.
make_clean_environment() {
  need_python_headers
  need_venv_module
  clean=$(mktemp --directory)
  trap 'rm -rf "$clean"' EXIT
  "$python" -m venv "$clean"
}

clean_pip() { CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$clean/bin/pip" --quiet --disable-pip-version-check "$@"; }

# Installs the package with no more than it requires, and runs the README's first example, whose comment is its output.
check_install() { # WHAT PIP INSTALLS
  local example printed
  clean_pip install --no-compile "$1"
  example=$(sed -n '/^```python$/,/^```$/{/^```$/q;/```/!p}' README.md)
  printed=$(cd "$clean" && bin/python -I -c "$example")
  [[ $printed == "${example##*# }" ]] || die "installed from $1, the README's example printed: $printed"
}

check_wheel() { # FOLDER; sets `wheel`
  wheel=$(realpath "$1"/bsgemm-*-abi3-*.whl)
  (($(stat --format=%s "$wheel") < 30000000)) || die "$wheel is over 30 MB"
  check_install "$wheel"
}

run_pytest() { # [ARGUMENT...]
  clean_pip install --no-compile "${wheel}[test]"
  "$clean/bin/pytest" --quiet "$@"
}

# The wheel takes the library from the main build, so that nothing is compiled twice. It is left in $build/python.
build_wheel() {
  make_clean_environment
  rm -rf "$build/python"
  install_library "$clean/library"
  CMAKE_PREFIX_PATH=$clean/library SKBUILD_CMAKE_SOURCE_DIR=bindings/python \
    clean_pip wheel --no-deps --wheel-dir "$build/python" .
}

test_python() ( # [PYTEST ARGUMENT...]
  say Python
  build_wheel
  check_wheel "$build/python"
  run_pytest "$@"
)

# conda-forge's compiler links against glibc 2.28, whatever this machine has. The C++ runtime goes inside the module.
publishable_wheel() (
  local prefix=$venv/manylinux machine tools folder
  machine=$(uname -m)
  tools=$prefix/bin/$machine-conda-linux-gnu
  folder=$(realpath --canonicalize-missing "$build-wheel")
  [[ -x $tools-g++ ]] || conda_install "$prefix" "gxx_impl_linux-${machine/x86_/}=12" "sysroot_linux-${machine/x86_/}=2.28"
  [[ -x $venv/bin/auditwheel ]] || pip_install auditwheel patchelf
  say wheel
  make_clean_environment
  CC=$tools-gcc CXX=$tools-g++ CUDAHOSTCXX=$tools-g++ LDFLAGS='-static-libstdc++ -static-libgcc' \
    CUDAARCHS=${CUDAARCHS:-'80;86-real;89-real;90-real;100-real;120-real'} CUDAFLAGS=-Xptxas=-v \
    CMAKE_CUDA_COMPILER_LAUNCHER="sh;$PWD/tests/structure/keep_report.sh" \
    BSGEMM_CUDA=${BSGEMM_CUDA:-ON} SKBUILD_BUILD_DIR=$folder clean_pip wheel --no-deps --wheel-dir "$clean/built" .
  [[ ${BSGEMM_CUDA:-} == OFF ]] || find "$folder" -name '*.cu.o' | each "$python" tests/structure/check_kernels.py
  auditwheel repair --plat "manylinux_2_28_$machine" --only-plat --wheel-dir "$clean/repaired" "$clean"/built/*.whl
  check_wheel "$clean/repaired"
  (cd "$clean" && bin/bsgemm info)
  [[ ${BSGEMM_CUDA:-} == OFF ]] || "$tools-readelf" --sections "$clean"/lib/*/site-packages/bsgemm/_raw.abi3.so |
    grep nv_fatbin >/dev/null || die "the wheel holds no GPU code"
  mkdir -p dist
  cp "$wheel" dist
  echo "The wheel is dist/${wheel##*/}."
)

# Each of these compiles the library afresh, so for the CPU only.
test_python_installs() (
  export BSGEMM_CUDA=OFF
  need git git
  for check in check_built_wheel check_sdist check_git; do
    say "Python: ${check#check_}"
    (make_clean_environment; "$check")
  done
)

check_built_wheel() {
  clean_pip wheel --no-deps --wheel-dir "$clean" .
  check_wheel "$clean"
  clean_pip install --no-compile torch transformers accelerate # The newest, where test_torch has fixed versions.
  run_pytest
}

check_sdist() {
  [[ -x $venv/bin/pyproject-build ]] || pip_install build
  "$venv/bin/pyproject-build" --sdist --outdir "$clean" . >/dev/null
  check_install "$clean"/bsgemm-*.tar.gz
}

check_git() { check_install "git+file://$PWD"; }

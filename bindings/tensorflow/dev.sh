# TensorFlow's part of ./dev, which sources this file.
# shellcheck shell=bash disable=SC2154

tensorflow_venv=$venv/tensorflow # Its own, as TensorFlow pins many packages; and kept, as it takes over 2 GB.

# Prints the first Python that has TensorFlow, if there is one. Importing it would take seconds.
python_with_tensorflow() {
  local candidate
  for candidate in "$tensorflow_venv/bin/python" "$python"; do
    if "$candidate" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("tensorflow"))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
}

# The ops are not in the main build, so their flags come from TensorFlow itself.
tidy_tensorflow() {
  local ops host flags
  ops=$(sources_matching '^bindings/tensorflow/.*\.cpp$')
  [[ -n $ops ]] || return 0
  host=$(python_with_tensorflow)
  if [[ -z $host ]]; then
    echo "TensorFlow is not installed, so its ops are left out."
    return
  fi
  need_llvm_tool clang-tidy
  flags=$(TF_CPP_MIN_LOG_LEVEL=2 "$host" bindings/tensorflow/find_tensorflow.py compile_flags)
  IFS=';' read -ra flags <<<"$flags"
  each --max-procs="$jobs" -I{} "$found" --quiet {} -- "${flags[@]}" -Iinclude -DBSGEMM_WITH_CUDA \
    -Wall -Wextra -Wno-missing-field-initializers <<<"$ops"
}

tensorflow_pip() {
  CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$tensorflow_venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

need_tensorflow() {
  [[ $(python_with_tensorflow) != "$tensorflow_venv"/* ]] || return 0
  need_venv_module
  say "installing TensorFlow in .venv/tensorflow"
  "$python" -m venv "$tensorflow_venv"
  tensorflow_pip --no-compile 'tensorflow==2.22.*' pytest
}

# Installs as a user does, but takes the library from the main build, and compiles the ops only if they have changed.
test_tensorflow() { # [PYTEST ARGUMENT...]
  need_python_headers
  need_tensorflow
  say TensorFlow
  local scratch
  scratch=$(realpath --canonicalize-missing "$build")/tensorflow
  install_library "$scratch/library"
  BSGEMM_TENSORFLOW=ON CMAKE_PREFIX_PATH=$scratch/library SKBUILD_CMAKE_SOURCE_DIR=bindings/python \
    SKBUILD_BUILD_DIR=$scratch/package tensorflow_pip --no-deps --force-reinstall .
  "$tensorflow_venv/bin/pytest" --quiet bindings/tensorflow/tests "$@"
}

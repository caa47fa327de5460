# The PyTorch part of ./dev, which sources this file.

torch_venv=$venv/torch # Apart from the linters, and kept, as it takes minutes to fill.

# Installs PyTorch if need be, and the wheel that build_wheel has left.
need_torch_and_wheel() {
  local pip=("$torch_venv/bin/pip" install --quiet --disable-pip-version-check --no-compile)
  need_venv_module
  [[ -x $torch_venv/bin/pip ]] || "$python" -m venv "$torch_venv"
  "${pip[@]}" 'torch==2.11.*' 'transformers==5.17.*' 'diffusers==0.43.*' 'peft==0.22.*' onnxscript matplotlib \
    pytest pytest-xdist
  "${pip[@]}" --force-reinstall --no-deps "$build"/python/bsgemm-*.whl
}

test_torch() { # [PYTEST ARGUMENT...]
  say PyTorch
  need_torch_and_wheel
  compile "$build" bsgemm_serve_layer
  BSGEMM_SERVE_LAYER=$(realpath "$build/bsgemm_serve_layer") OMP_NUM_THREADS=1 \
    "$torch_venv/bin/pytest" --quiet --numprocesses "$((jobs < 8 ? jobs : 8))" -k torch "$@"
}

# After need_torch_and_wheel, since pdoc imports what it describes.
python_reference() {
  say "Python reference"
  "$torch_venv/bin/pip" install --quiet --disable-pip-version-check 'pdoc==16.*'
  "$torch_venv/bin/python" docs/python_reference.py "$build/docs/python"
  echo "The reference is $build/docs/python/index.html."
}

# Downloads the model, and takes minutes on a CPU.
test_real_model() { BSGEMM_TEST_DOWNLOADS=1 test_torch --numprocesses 0 -k distilgpt2; }

bench_in_torch() { # NAME [ARGUMENT...]
  local script=${1/-/_}
  [[ $1 != model ]] || script=model_main
  (build_wheel)
  need_torch_and_wheel
  "$torch_venv/bin/python" "tests/bench/$script.py" "${@:2}"
}

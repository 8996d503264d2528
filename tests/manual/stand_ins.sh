# The programs that the manual's shell blocks call. Those that need a network, a cluster or a build are stood in for.

URL=pages.jsonl

tokenloom() {
    local status=0
    if [[ $* == *"--device cuda"* ]]; then
        # With a libtorch that the stand-in cannot serve, the tests in tests/torch say that they skip.
        [[ -z ${CUDA_STAND_IN:-} ]] || LD_PRELOAD=$CUDA_STAND_IN "$PROGRAM" "$@"
        return
    fi
    "$PROGRAM" "$@" || status=$?
    # The guide compares files that differ.
    [[ $status == 0 || "$status $1" == "1 diff" ]]
}

# Training is cut to two steps here; tests/train runs it at length.
python() {
    if [[ $1 == */twin.py ]]; then "$PYTHON" "$@" --steps 2; else "$PYTHON" "$@"; fi
}

cargo() {
    case "$*" in
    "run --release --example train_gpt"*--resume*) "$EXAMPLES/$4" "${@:6:$#-7}" --steps 3 ;;
    "run --release --example train_gpt"*) "$EXAMPLES/$4" "${@:6}" --steps 2 ;;
    "run --release --example "*) "$EXAMPLES/$4" "${@:6}" ;;
    *) command cargo "$@" --help >/dev/null ;;
    esac
}

# These tests are themselves run by ./x, so its other commands are only looked up.
function ./x {
    if [[ $1 == run ]]; then tokenloom "$@"; else "$PYTHON" "$ROOT/x" --help | grep "^  $1 "; fi
}

curl() { cat "${@: -1}"; }

# .ci/run runs the GPU bundle's script.
scp() { [[ $2 == target/gpu-bundle ]]; }
ssh() { [[ -f $ROOT/gpu/${3#gpu-bundle/} ]]; }

sbatch() {
    local last=0
    [[ $* =~ --array=0-([0-9]+) ]] && last=${BASH_REMATCH[1]}
    for SLURM_ARRAY_TASK_ID in $(seq 0 "$last"); do eval "${@: -1}" >&2 || return; done
    echo 1
}


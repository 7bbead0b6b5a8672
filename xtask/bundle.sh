#!/usr/bin/env bash
# Runs a Sentinel bundle on a GPU machine.
set -uo pipefail
shopt -s nullglob

usage() {
    cat <<'END'
Usage: run [STEP]...        the steps below, or all of them
       run exec PROGRAM...  any command, with the bundle's programs and libraries at hand

Steps: tests pinned memcheck racecheck synccheck bench
       (pinned is the bus's suite again, with its rings in pinned memory)

TIMEOUT     seconds that each program may take (600)
FILTER      the tests to run (cuda:: for tests, cuda::core:: under the sanitizers)
TEST_ARGS   more arguments for the test programs, such as "--skip stress"
BENCH_ARGS  arguments for `sentinel-benches`, such as "--json"
END
}

bundle=$(dirname "$(readlink -f "$0")")
export PATH="$bundle/bin:$PATH:/usr/local/cuda/bin"
export LD_LIBRARY_PATH="$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export UCX_MODULE_DIR="$bundle/lib/ucx" SENTINEL_BIN="$bundle/bin/sentinel"
read -ra test_args <<<"${TEST_ARGS:-}"
read -ra bench_args <<<"${BENCH_ARGS:-}"

limited() {
    timeout --verbose --kill-after=5 "${TIMEOUT:-600}" "$@"
}

# run_tests FILTER [WRAPPER]...: one test at a time, since tests share the GPU.
run_tests() {
    local filter=${FILTER:-$1} status=0 ran=0 program log
    shift
    log=$(mktemp)
    for program in "$bundle"/tests/"${only:-}"*; do
        "$program" --list "$filter" >"$log" || status=1
        grep -q ': test$' "$log" || continue
        echo "-- ${program##*/}"
        limited "$@" "$program" --test-threads=1 "${test_args[@]}" "$filter" | tee "$log" || status=1
        grep -q '^test result: .* [1-9][0-9]* passed' "$log" && ran=1
    done
    rm "$log"
    ((ran)) || echo "No test matching $filter passed. If all were ignored, see \`run exec sentinel doctor\`."
    ((ran && !status))
}

run_step() {
    case $1 in
    tests) run_tests cuda:: ;;
    pinned) only=sentinel-suite SENTINEL_RING=pinned run_tests cuda:: ;;
    bench) limited sentinel-benches --backend cuda "${bench_args[@]}" ;;
    *) run_tests cuda::core:: compute-sanitizer --tool "$1" --error-exitcode 1 ;;
    esac
}

if [[ ${1:-} == exec ]]; then
    limited "${@:2}"
    exit
fi
(($#)) || set -- tests pinned memcheck racecheck synccheck bench
for step; do
    [[ $step =~ ^(tests|pinned|memcheck|racecheck|synccheck|bench)$ ]] || { usage; exit 2; }
done

failed=()
for step; do
    echo "== $step"
    SECONDS=0
    run_step "$step" || failed+=("$step")
    echo "== $step took $SECONDS s"
done
((${#failed[@]} == 0)) || { echo "FAILED: ${failed[*]}"; exit 1; }
echo "Passed: $*"

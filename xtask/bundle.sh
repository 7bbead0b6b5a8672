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
JOBS        test processes at a time (half the cores)
FILTER      the tests to run (cuda:: for tests, cuda::core:: under the sanitizers)
TEST_ARGS   more arguments for the test programs, such as "--skip stress"
BENCH_ARGS  arguments for `sentinel-benches`, such as "--json"
END
}

bundle=$(dirname "$(readlink -f "$0")")
export PATH="$bundle/bin:$PATH:/usr/local/cuda/bin"
export LD_LIBRARY_PATH="$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export UCX_MODULE_DIR="$bundle/lib/ucx" SENTINEL_BIN="$bundle/bin/sentinel"
# A machine's own DPDK of the same release loads its own drivers, which would clash with ours.
eal=("$bundle"/lib/dpdk/librte_eal.so.*)
if ((${#eal[@]})) && [[ $(/sbin/ldconfig -p) != *"${eal[0]##*/} "* ]]; then
    drivers=("$bundle"/lib/dpdk/librte_{mempool_ring,net_memif,net_pcap,net_ring}.so.*)
    export LD_LIBRARY_PATH="$LD_LIBRARY_PATH:$bundle/lib/dpdk" SENTINEL_DPDK_DRIVERS="${drivers[*]##*/}"
fi
jobs=${JOBS:-$((($(nproc) + 1) / 2))}
read -ra test_args <<<"${TEST_ARGS:-}"
read -ra bench_args <<<"${BENCH_ARGS:-}"

limited() {
    timeout --verbose --kill-after=5 "${TIMEOUT:-600}" "$@"
}

# shards FILTER: a line with a program and a filter for each topic, or for each program without topics.
shards() {
    local program names
    for program in "$bundle"/tests/"${only:-}"*; do
        names=$("$program" --list "$1" | sed -n 's/: test$//p') || return
        [[ $names ]] || continue
        if [[ $1 == cuda:: ]] && ! grep -qv '^cuda::.*::' <<<"$names"; then
            cut -d: -f1-3 <<<"$names" | sort -u | sed "s/.*/${program##*/} &::/"
        else
            echo "${program##*/} $1"
        fi
    done
}

# run_shard PROGRAM FILTER LOG [WRAPPER]...: one test at a time, since a process's tests share a context.
run_shard() {
    SECONDS=0
    limited "${@:4}" "$bundle/tests/$1" --test-threads=1 "${test_args[@]}" "$2" >"$3" 2>&1 || touch "$3.failed"
    printf -- '-- %s %s took %s s\n%s\n' "$1" "$2" "$SECONDS" "$(<"$3")"
}

# run_tests FILTER [WRAPPER]...: most of a shard's time goes to the driver's compiler, so they run side by side.
run_tests() {
    local list logs program filter count=0 status=0
    list=$(shards "${FILTER:-$1}") || return
    logs=$(mktemp -d)
    while read -r program filter; do
        [[ $program ]] || continue
        ((count++ < jobs)) || wait -n
        run_shard "$program" "$filter" "$logs/$count" "${@:2}" </dev/null &
    done <<<"$list"
    wait
    compgen -G "$logs/*.failed" >/dev/null && status=1
    if ! grep -qrs '^test result: .* [1-9][0-9]* passed' "$logs"; then
        echo "No test matching ${FILTER:-$1} passed. If all were ignored, see \`run exec sentinel doctor\`."
        status=1
    fi
    rm -r "$logs"
    return "$status"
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

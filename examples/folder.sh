#!/bin/sh
# Decompiles each program NAME in a folder that has a sample input NAME.in, with GNU parallel, and
# sums up the JSON reports with jq. Further options go to parallel: with `--sshlogin one,two` the
# work is shared among machines that have bin2onnx. The status is 0 if all are verified.
set -eu
if [ ! -d "${1:-}" ]; then
    echo "usage: $0 FOLDER [OPTION OF PARALLEL...]" >&2
    exit 2
fi
cd "$1"
shift

# The names of the programs, each ended by $1.
programs() {
    for input in *.in; do
        [ ! -f "${input%.in}" ] || printf "./%s$1" "${input%.in}"
    done
}
if [ -z "$(programs '')" ]; then
    echo "$0: no program NAME has an input NAME.in there" >&2
    exit 2
fi
programs '.json\0' | xargs --null rm -f
case " $*" in
*\ --sshlogin* | *\ -S* | *\ --slf*)
    set -- "$@" --workdir ... --transferfile {.} --trc {.}.json --return {.}.onnx
    ;;
esac
status=0
programs '.in\0' |
    parallel --null "$@" \
        bin2onnx decompile --quiet --jobs 1 -o {.}.onnx --report {.}.json -- {.} {} /dev/null ||
    status=1

printf 'program\tverdict\tcompiler\toperators\n'
for input in *.in; do
    name=${input%.in}
    [ -f "$name" ] || continue
    if [ -e "$name.json" ]; then
        jq --raw-output --arg name "$name" \
            '[$name, .verdict, .provenance.compiler // "-", ([.calls[].operators[]] | length)] | @tsv' \
            "./$name.json"
    else
        printf '%s\tfailed\t-\t-\n' "$name"
    fi
done
exit $status

#!/bin/sh
# Decompiles each program NAME in a folder that has a sample input NAME.in, with GNU parallel, and
# sums up the JSON reports with jq. Further options go to parallel: with `--sshlogin one,two` the
# work is shared among machines that have bin2onnx. The status is 0 if all are verified.
set -eu
if [ $# -lt 1 ]; then
    echo "usage: $0 FOLDER [OPTION OF PARALLEL...]" >&2
    exit 2
fi
cd "$1"
shift

for input in *.in; do
    rm -f -- "${input%.in}.json"
done
case " $*" in
*\ --sshlogin* | *\ -S* | *\ --slf*)
    set -- "$@" --workdir ... --transferfile {.} --trc {.}.json --return {.}.onnx
    ;;
esac
status=0
printf './%s\0' *.in |
    parallel --null "$@" \
        bin2onnx decompile --quiet --jobs 1 -o {.}.onnx --report {.}.json -- {.} {} /dev/null ||
    status=1

printf 'program\tverdict\tcompiler\toperators\n'
for input in *.in; do
    name=${input%.in}
    if [ -e "$name.json" ]; then
        jq --raw-output --arg name "$name" \
            '[$name, .verdict, .provenance.compiler // "-", ([.calls[].operators[]] | length)] | @tsv' \
            "./$name.json"
    else
        printf '%s\tfailed\t-\t-\n' "$name"
    fi
done
exit $status

# Completion of bin2onnx for bash. zsh takes it after `autoload bashcompinit; bashcompinit`.

_bin2onnx() {
    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} choices=
    local running='--input --input-shape --entry --output-shape --network --network-only --env --max-time --timeout
        --memory --allow-read --no-sandbox --jobs --lift --dump --quiet --help'
    COMPREPLY=()
    # What follows -- is the program's own command line.
    [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *' -- '* ]] && return
    case $COMP_CWORD:${COMP_WORDS[1]}:$previous:$word in
    1:*) choices='decompile verify inspect --help --version' ;;
    *:inspect:--dump:*) choices=features ;;
    *:--dump:*) choices='formulas runs timings loops remedies regions samples lifted rules graph checks' ;;
    *:--lift:*) choices='auto interpret probe' ;;
    *:decompile:*:-*) choices="--output --report --html --torch $running" ;;
    *:verify:*:-*) choices="--json --counterexample $running" ;;
    *:inspect:*:-*) choices='--json --jobs --dump --help' ;;
    esac
    [[ -z $choices ]] || COMPREPLY=($(compgen -W "$choices" -- "$word"))
}

# With no choices, the shell offers files.
complete -o default -F _bin2onnx bin2onnx

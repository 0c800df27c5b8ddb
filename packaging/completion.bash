# shellcheck shell=bash
# bash completion for node-agent. The words come from its own --help.

_node_agent() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local command=("$1") word help words
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == [a-z]* && ${#command[@]} -lt 3 ]] || break
        command+=("$word")
    done
    help=$(COLUMNS=1000 "${command[@]}" --help 2>/dev/null) || return
    if [[ $current == -* ]]; then
        words=$(sed -n 's/^  \(-[a-z], \)\?\(--[a-z-]*\).*/\2/p' <<<"$help")
    elif [[ $previous == -* ]]; then
        words=$(sed -n "s/^  ${previous//[^a-z-]/} {\([a-z,]*\)}.*/\1/p" <<<"$help")
    elif ((${#command[@]} == COMP_CWORD)); then
        words=$(sed -n '/^commands:/,/^$/s/^    \([a-z-]*\).*/\1/p' <<<"$help")
        ((COMP_CWORD > 2)) || words+=" $(sed -n 's/^  {\([a-z,]*\)}.*/\1/p' <<<"$help")"
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words//,/ }" -- "$current")
}

complete -o default -F _node_agent node-agent

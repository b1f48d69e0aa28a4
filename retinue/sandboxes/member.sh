# Runs inside a shared sandbox. The arguments are PREFIX [KEEP]...
#
# Each file whose path begins with PREFIX, and not with PREFIX and a KEEP, has the /proc/PID/stat of
# one command. If that process still runs, it is killed with its descendants. A server whose shell
# has exited is not one of those, and so goes on.

kill_tree() {
    kill -STOP "$1" || return
    for child in $(grep -l "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3); do
        kill_tree "$child"
    done
    kill -KILL "$1"
} 2>/dev/null

# The start time tells a process from a later one with the same id.
read_process() {
    read -r stat <"$1" || return
    pid=${stat%% *}
    set -- ${stat##*) }
    started=${20}
} 2>/dev/null

prefix=$1
shift
for record in "$prefix"*; do
    for keep; do
        case $record in "$prefix$keep"*) continue 2 ;; esac
    done
    read_process "$record" || continue
    recorded=$started
    read_process "/proc/$pid/stat" && [ "$started" = "$recorded" ] && kill_tree "$pid"
done
exit 0

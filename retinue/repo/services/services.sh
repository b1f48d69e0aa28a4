# Services inside a sandbox. The arguments are FOLDER FUNCTION [ARGUMENT...], and running.py appends
# the line that calls FUNCTION. FOLDER is outside the workspace, so its files are in no patch.
export SERVICE_DIR="$1"
shift
mkdir -p "$SERVICE_DIR" || exit

logged() {
    "$@" >"$SERVICE_DIR/log" 2>&1
}

# start_postgres USER DATABASE PORT
start_postgres() {
    user=$1 database=$2 port=$3
    cd "$SERVICE_DIR" && mkdir -m 700 data || exit
    set -- env
    if [ "$(id -u)" = 0 ]; then # PostgreSQL refuses root, whose home may hold its programs
        chown 65534 data
        set -- setpriv --reuid 65534 --regid 65534 --clear-groups --securebits +no_setuid_fixup \
            --inh-caps +dac_override --ambient-caps +dac_override
    fi
    init() { "$@" -D data --username "$user" --auth trust --encoding UTF8 --no-sync; }
    init "$@" initdb --locale C.UTF-8 || init "$@" initdb --no-locale || exit
    if [ "$database" != postgres ]; then
        printf 'CREATE DATABASE "%s"\n' "$(printf %s "$database" | sed 's/"/""/g')" |
            "$@" postgres --single -F -D data postgres || exit
    fi
    exec "$@" postgres -D data -F -p "$port" -h localhost -k '' -c dynamic_shared_memory_type=mmap
}

# start_redis PORT
start_redis() {
    cd "$SERVICE_DIR" || exit
    exec redis-server --port "$1" --bind 127.0.0.1 -::1 --save '' \
        --requirepass "${REDISCLI_AUTH:-}"
}

is_ready() {
    sh -c "$1" >"$SERVICE_DIR/ready" 2>&1
}

wait_until_ready() {
    until is_ready "$1"; do sleep 0.1; done
}

print_output() {
    tail -c 3000 "$SERVICE_DIR/log"
    tail -c 1000 "$SERVICE_DIR/ready"
}

# runs_the_project PROGRAM [WORD]...: whether a command with these words runs the workspace's code.
runs_the_project() {
    case ${1:-} in npm | npx | pnpm | yarn | make | cargo | go | uv | poetry | flask) return ;; esac
    shift
    for word; do
        case $word in /* | '') continue ;; esac
        for path in "$word" "${word%%.*}" "${word%%.*}.py" "src/${word%%.*}"; do
            [ "$path" = src/ ] || [ ! -e "$path" ] || return 0
        done
    done
    return 1
}

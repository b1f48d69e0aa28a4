# Runs inside a sandbox, as `eval "$RETINUE_SHELL"`, with a function's name and its arguments.
# It needs a POSIX shell, GNU coreutils, sed, grep and util-linux's setsid.
#
# A command is a folder:
#   launch, stdin    removed as soon as the command has them open
#   stdout, stderr
#   pid              its supervisor, which leads its session
#   timed-out
#   exit             "<status> <size of stdout> <size of stderr>"

again='eval "$RETINUE_SHELL"'

prepare() {
  missing=
  for tool in base64 dd grep sed setsid stat timeout; do
    "$tool" --version 2>/dev/null | grep -qE 'GNU|coreutils|util-linux' || missing="$missing $tool"
  done
  [ -z "$missing" ] || { echo "it lacks$missing" >&2; exit 1; }
  mkdir -p "$@"
}

# Input that is too large for one request is staged in numbered pieces. The last comes on stdin.
stage() {
  mkdir -p "$1" && cat >"$1/$2"
}

input() {
  { [ ! -d "$1" ] || { cat "$1"/*; rm -rf "$1"; }; cat; } | base64 -d
}

# Marked at both ends, so that the host notices if a service cuts long output.
get() {
  printf '<'
  LC_ALL=C dd if="$1" iflag=skip_bytes,count_bytes,nonblock skip="$2" count="$3" bs=64K \
    status=none | base64 -w0
  echo '>'
}

put() {
  staged=$1 folder=$2 path=$3
  shift 3
  export LC_ALL=C
  [ -e "$folder" ] || mkdir -p "$folder" || { rm -rf "$staged"; exit 1; }
  input "$staged" | dd of="$path" oflag=nonblock bs=64K status=none "$@"
}

start() {
  staged=$1 dir=$2 launch_size=$3 seconds=$4 new=$1.new
  mkdir -p -m 700 "$new" && cd "$new" && input "$staged" >both &&
    head -c "$launch_size" both >launch && tail -c "+$((launch_size + 1))" both >stdin &&
    rm both && : >stdout && : >stderr || exit
  # `cat` returns once the supervisor has claimed the name, or found it taken.
  setsid -f sh -c "$again" sh supervise "$new" "$dir" "$seconds" </dev/null 2>/dev/null | cat
  [ -d "$dir" ]
}

supervise() {
  echo $$ >pid
  mv -T "$1" "$2" || { rm -rf "$1"; exit; }
  exec >/dev/null
  timeout "$3" sh -c "$again" sh run "$2"
  case $? in
    0) exit ;;
    124) status=137; [ -e exit ] || : >timed-out ;;
    *) status=$? ;;
  esac
  [ -e exit ] || exec setsid -f sh -c "$again" sh stop "$2" "$status"
}

run() {
  RETINUE_COMMAND=$1 sh ./launch
  record $?
}

# The first word on how a command ended stands.
record() {
  echo "$1" $(stat -c %s stdout stderr) >"exit.$$"
  ln "exit.$$" exit 2>/dev/null
  rm -f "exit.$$"
}

# A process that has left the session is still known by its environment.
members() {
  grep -lzxF "RETINUE_COMMAND=$1" /proc/[0-9]*/environ | cut -d/ -f3
  [ -z "$2" ] || cat /proc/[0-9]*/stat | sed -nE "s/^([0-9]+) .*\) [^Z] [0-9]+ [0-9]+ $2 .*/\1/p"
} 2>/dev/null

stop() {
  cd "$1" 2>/dev/null || return 0
  # After the end, the session's number may belong to someone else.
  session= failures=0
  [ -e exit ] || read -r session <pid
  while pids=$(members "$1" "$session") && [ -n "$pids" ]; do
    kill -9 $pids 2>/dev/null || [ $((failures += 1)) -lt 50 ] || break # it may be another user's
  done
  rm -f launch stdin
  record "${2:-137}"
}

supervised() {
  read -r pid <pid && read -r _ _ state _ <"/proc/$pid/stat" && [ "$state" != Z ]
} 2>/dev/null

has_piece() {
  set -- "$@" $(stat -c %s stdout stderr)
  [ $(($4 - $1)) -ge "$3" ] || [ $(($5 - $2)) -ge "$3" ]
}

attach() {
  dir=$1 stdout_at=$2 stderr_at=$3 piece=$4 ticks=$5
  cd "$dir" 2>/dev/null || { echo unknown; exit; }
  until [ -e exit ]; do
    supervised || [ -e exit ] || { stop "$dir"; break; }
    [ $((ticks -= 1)) -ge 0 ] && ! has_piece "$stdout_at" "$stderr_at" "$piece" || break
    sleep 0.05
  done
  if [ ! -e exit ]; then
    echo running
  elif [ -e timed-out ]; then
    echo timed-out $(head -c 64 exit)
  else
    echo ended $(head -c 64 exit)
  fi
  get stdout "$stdout_at" "$piece"
  get stderr "$stderr_at" "$piece"
}

"$@"

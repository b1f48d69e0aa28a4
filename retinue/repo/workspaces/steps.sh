# The steps as they run inside a sandbox: the arguments are WORKSPACE STATE STEP [ARGUMENT...],
# and steps.py appends the line that calls STEP.
#
# The workspace's .git is the agent's. These steps use a repository of their own, in STATE:
#   git/      the objects, and the attributes that count
#   base      the id of the tree that patches are against, with submodules as plain folders
#   ready     an index of the workspace as setup left it
#   ignored   the ignored files that setup left
#   applied   the files that a patch added
#
# Lists of paths go through files, since sh would hide a failure in a pipe. Git quotes odd names
# in them, so that a line is a path.
set -eu
workspace=$1 state=$2
shift 2

if ! command -v git >/dev/null; then
    echo "the sandbox has no git; use an image with git 2.25 or later, or install it" >&2
    exit 127
fi
unset $(git rev-parse --local-env-vars) GIT_DIFF_OPTS GIT_TEMPLATE_DIR
export HOME="$state" XDG_CONFIG_HOME="$state" LC_ALL=C
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1
cd "$workspace"

# Work in our repository, on a new index in the folder $1.
enter() {
    if [ ! -f "$state/base" ]; then
        echo "$state is gone, and with it the record of how the workspace began" >&2
        exit 1
    fi
    tmp=$1
    mkdir -p "$tmp"
    read -r base <"$state/base"
    export GIT_DIR="$state/git" GIT_WORK_TREE="$workspace" GIT_INDEX_FILE="$tmp/index"
}

# Make an empty repository for the agent in the folder $1.
begin() {
    git init --quiet -- "$1"
    echo 'ref: refs/heads/main' >"$1/.git/HEAD"
    printf '[user]\n\tname = Retinue worker\n\temail = worker@localhost\n' >>"$1/.git/config"
}

# Check out the commit $2 in the folder $1, from the packs in the folder $3.
check_out() {
    begin "$1"
    cp "$3"/* "$1/.git/objects/pack"
    mv "$3"/* "$state/git/objects/pack"
    echo "$2" >"$1/.git/shallow"
    echo "$2" >"$1/.git/refs/heads/main"
    git -C "$1" --git-dir=.git -c checkout.workers=0 read-tree --reset -u "$2"
}

# lay UPLOADS HASH [PATH COMMIT]...
lay() {
    uploads=$1
    export GIT_DEFAULT_HASH="$2"
    shift 2
    git init --quiet --bare --template= "$state/git"
    if [ "$(git --git-dir="$state/git" rev-parse --show-object-format)" != "$GIT_DEFAULT_HASH" ]
    then
        echo "a SHA-256 repository needs git 2.29 or later in the sandbox" >&2
        exit 1
    fi
    printf '[core]\n\tlooseCompression = 1\n\tsafecrlf = false\n' >>"$state/git/config"
    mkdir "$state/git/info"
    {
        echo '* -text -ident -filter !eol !working-tree-encoding !diff'
        [ ! -f "$uploads/conversions" ] || cat "$uploads/conversions"
    } >"$state/git/info/attributes"

    ours() { GIT_INDEX_FILE="$state/ready" git --git-dir="$state/git" --work-tree=. "$@"; }
    [ $# -gt 0 ] || { begin . && ours read-tree --empty; }
    count=0
    while [ $# -gt 0 ]; do
        check_out "./$1" "$2" "$uploads/$count"
        if [ "$1" = . ]; then
            cp -p .git/index "$state/ready" # its time tells git which entries to distrust
        else
            ours update-index --force-remove -- "$1"
            ours read-tree --prefix="$1/" "$2"
        fi
        count=$((count + 1))
        shift 2
    done
    : >"$state/ignored"
    ours write-tree >"$state/base"
    write_excludes
    [ ! -f "$uploads/history" ] || write_history
}

# Ignore what the user ignores, and the usual caches unless the base tracks files of that kind.
write_excludes() {
    exclude=$state/git/info/exclude
    set -- __pycache__/ '*.pyc' '*.egg-info/' .pytest_cache/ .mypy_cache/ .ruff_cache/ \
        .hypothesis/ .tox/ .nox/ .venv/ .coverage node_modules/ .nyc_output/ .eslintcache \
        '*.tsbuildinfo' .DS_Store
    [ ! -f Cargo.toml ] || set -- "$@" /target/
    printf '%s\n' "$@" >"$exclude"
    if [ -n "$(ours ls-files --cached --ignored --exclude-from="$exclude")" ]; then
        for pattern; do
            [ -n "$(ours ls-files --cached --ignored --exclude="$pattern")" ] || echo "$pattern"
        done >"$exclude"
    fi
    [ ! -f "$uploads/excludes" ] || cat "$uploads/excludes" >>"$exclude"
    mkdir -p .git/info
    cp "$exclude" .git/info/exclude
}

write_history() {
    sed -n 's/^tag //p' "$uploads/history" >.git/packed-refs
    sed -n 's/^shallow //p' "$uploads/history" >.git/shallow
    [ -s .git/shallow ] || rm .git/shallow
}

# Change the index as the listing $1 from diff-tree says, to its old side (1) or its new side (2).
take() {
    word='\([0-9a-f]*\)' # a line is ":MODE MODE ID ID STATUS<tab>PATH"
    sed "s/^:$word $word $word $word [A-Z]/\\$2 \\$(($2 + 2))/" "$1" >"$tmp/entries"
    git update-index --index-info <"$tmp/entries"
}

# Bring the index up to date with every file in the workspace that is not ignored.
scan() {
    # A file that became a repository would be taken for a submodule.
    git diff-files --diff-filter=T --ignore-submodules=dirty >"$tmp/retyped"
    sed -n 's/^:[0-7]* 160000 [0-9a-f]* [0-9a-f]* T.//p' "$tmp/retyped" >"$tmp/paths"
    git update-index --force-remove --stdin <"$tmp/paths"
    git diff-files --diff-filter=D --name-only -z --ignore-submodules >"$tmp/paths"
    git update-index --force-remove -z --stdin <"$tmp/paths"
    git diff-files --name-only -z --ignore-submodules >"$tmp/paths"
    git update-index --remove -z --stdin <"$tmp/paths"

    # Git lists a nested repository as "folder/", and looks inside only if it tracks a file there.
    empty=$(git hash-object -w --stdin </dev/null)
    : >"$tmp/decoys"
    : >"$tmp/last"
    while :; do
        git ls-files --others --exclude-standard >"$tmp/new"
        sed -n 's|/\("\{0,1\}\)$|/.retinue-decoy\1|p' "$tmp/new" >"$tmp/nested"
        [ "$(cat "$tmp/nested")" != "$(cat "$tmp/last")" ] || break
        sed "s/^/100644 $empty	/" "$tmp/nested" >"$tmp/entries"
        git update-index --index-info <"$tmp/entries"
        cat "$tmp/nested" >>"$tmp/decoys"
        mv "$tmp/nested" "$tmp/last"
    done
    git update-index --add --remove --replace --stdin <"$tmp/new"
    git update-index --force-remove --stdin <"$tmp/decoys"
}

note_setup() {
    enter "$state/setup"
    cp -p "$state/ready" "$GIT_INDEX_FILE"
    scan
    git ls-files --others --ignored --exclude-standard -z >"$state/ignored"
    mv "$GIT_INDEX_FILE" "$state/ready"
}

# apply UPLOADS RESULT: the patch is applied to the base, not to what setup made of it. Then the
# files that it changes are written whole. Their paths go to the file RESULT.
apply() {
    enter "$1"
    git read-tree "$base"
    git apply --cached --whitespace=nowarn "$tmp/patch"
    patched=$(git write-tree)
    git diff-tree -r --no-renames --name-only -z "$base" "$patched" >"$2"
    git diff-tree -r --no-renames "$base" "$patched" >"$tmp/changes"
    sed -n '/^:000000 /p' "$tmp/changes" >"$state/applied"

    git read-tree --empty
    take "$tmp/changes" 2
    changed=$(git write-tree)
    git read-tree --empty
    take "$tmp/changes" 1
    git read-tree --reset -u "$changed"
    rm -r "$tmp"
}

# collect FOLDER: write FOLDER/patch, and print its size.
collect() {
    enter "$1"
    cp -p "$state/ready" "$GIT_INDEX_FILE"
    before=$(git write-tree)
    [ ! -s "$state/applied" ] || take "$state/applied" 2 # these count even if they are ignored
    scan
    git update-index --force-remove -z --stdin <"$state/ignored"
    after=$(git write-tree)
    git diff-tree -r --no-renames "$before" "$after" >"$tmp/changes"

    git read-tree "$base"
    take "$tmp/changes" 2
    result=$(git write-tree)
    git diff-tree --patch --binary --full-index --find-renames "$base" "$result" >"$tmp/patch"
    wc -c <"$tmp/patch"
}

# The step that sharing.py runs. It is added to workspaces/steps.sh, and uses its functions.

# A running service may remove a file while it is being copied, so a failure is tried again.
copy() {
    cp -a --reflink=auto "$1" "$2" 2>/dev/null || cp -af "$1" "$2"
}

# copy_workspace NEW_WORKSPACE NEW_HOME [RELOCATE_PROGRAM]
copy_workspace() {
    home=${state%/*}
    copy "$workspace/." "$1"
    for path in "$home"/* "$home"/.[!.]*; do
        case ${path##*/} in
            .retinue-workspace) copy "$path" "$2" ;;
            .retinue-services) ln -s "$path" "$2" ;;
            .retinue-* | retinue-workers) ;;
            *) [ ! -e "$path" ] || [ "$path" = "$workspace" ] || copy "$path" "$2" ;;
        esac
    done

    original=$workspace workspace=$1 state=$2/.retinue-workspace
    cd "$workspace"
    git update-index -q --refresh >/dev/null || :
    enter "$state/copy"
    if [ -n "$3" ]; then
        if ! command -v python3 >/dev/null; then
            echo "a shared sandbox with an install or a setup needs python3 on its PATH;" \
                "add it to the sandbox's image" >&2
            exit 127
        fi
        git ls-tree -r -z --name-only "$base" >"$tmp/tracked"
        python3 -I -S -c "$3" "$original" "$workspace" "$home" "$2" "$tmp/tracked"
    fi
    # So that the changed paths, and files that a service has written, are in no patch.
    cp -p "$state/ready" "$GIT_INDEX_FILE"
    scan
    mv "$GIT_INDEX_FILE" "$state/ready"
}

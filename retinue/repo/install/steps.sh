# The install's steps inside a sandbox. They are added to workspaces/steps.sh, and use its functions.
#
# A snapshot holds no file of the base, so that it also fits another commit with the same inputs.
home=${state%/*}
data=$home/.local/share/retinue

# begin_install UPLOADS: put the tools and the host's settings in the home.
begin_install() {
    : >"$state/began"
    until touch "$state/now" && [ -n "$(find "$state/now" -cnewer "$state/began")" ]; do :; done
    mkdir -p "$data"
    [ ! -f "$1/tools.tar.gz" ] || tar -xzof "$1/tools.tar.gz" -C "$home"
    [ ! -d "$1/home" ] || cp -R "$1/home/." "$home"
    rm -rf "$1"
}

# end_install FOLDER [CHECKOUT]...: leave only what the commands added. What they changed in tracked
# files is kept as a patch. Files that hold a line of FOLDER/secrets are deleted, and printed.
end_install() {
    enter "$1"
    shift
    cp -p "$state/ready" "$GIT_INDEX_FILE"
    git update-index -q --refresh >/dev/null || :
    mkdir -p "$data"
    git diff-files --patch --binary --full-index --ignore-submodules >"$data/tracked.patch"
    git read-tree --reset -u "$(git hash-object -w -t tree --stdin </dev/null)"
    for checkout in . "$@"; do rm -rf "./$checkout/.git"; done
    [ -s "$tmp/secrets" ] || return 0

    search() { find "$workspace" "$home" -path "$home/.retinue-*" -prune -o "$@"; }
    search \( -type d ! -perm -700 -o -type f ! -perm -400 \) -exec chmod u+rwX {} \; || :
    search -type f -exec grep -lF --null -f "$tmp/secrets" {} + >"$tmp/leaks" || :
    [ ! -s "$tmp/leaks" ] || xargs -0 rm -f -- <"$tmp/leaks"
    cat "$tmp/leaks"
}

# Print the record of each Python package that is a copy of the workspace's source: one that was
# installed from a folder and is not editable, or from an archive that git does not track.
find_copies() {
    find "$workspace" "$home" -path '*.dist-info/direct_url.json' \
        -exec grep -qF "file://$workspace" {} \; ! -exec grep -q '"editable": *true' {} \; \
        -print 2>/dev/null | while IFS= read -r record; do
        source=$(sed 's|.*"file://\([^"]*\)".*|\1|' "$record")
        if [ -d "$source" ] || ! git ls-files --error-unmatch -- "$source" >/dev/null 2>&1; then
            printf '%s\n' "$record"
        fi
    done
}

# changed_tracked FOLDER: print the tracked files that the install changed.
changed_tracked() {
    enter "$1"
    cp -p "$state/ready" "$GIT_INDEX_FILE"
    git update-index -q --refresh >/dev/null || :
    git diff-files --name-only -z --ignore-submodules
}

remove_state() {
    rm -rf "$state" "$home/.retinue-relay"
}

# pack_install FOLDER: archive the workspace, and the part of the home that the install changed.
pack_install() {
    mkdir -p "$1"
    tar -cf "$1/workspace.tar" .
    cd "$home"
    find . \( -path './.retinue-*' -o -path ".${workspace#"$home"}" \) -prune -o \
        ! -name . -cnewer "$state/began" -print0 >"$1/changed"
    tar -cf "$1/home.tar" --no-recursion --null -T "$1/changed"
    gzip -1 "$1/workspace.tar" "$1/home.tar"
}

# unpack_install UPLOADS OLD_WORKSPACE OLD_HOME PROGRAM
unpack_install() {
    tar -xzof "$1/workspace.tar.gz"
    tar -xzof "$1/home.tar.gz" -C "$home"
    rm -r "$1"
    [ "$2:$3" = "$workspace:$home" ] || python3 -I -S -c "$4" "$2" "$workspace" "$3" "$home"
}

# note_install FOLDER PROFILE_LINE: after the checkout, keep the installed files out of patches.
note_install() {
    enter "$1"
    printf '\n%s\n' "$2" >>"$home/.profile" # a login shell may reset PATH
    cp -p "$state/ready" "$GIT_INDEX_FILE"
    [ ! -s "$data/tracked.patch" ] || git apply --whitespace=nowarn "$data/tracked.patch"

    # Environments are ignored as whole folders, so that git never has to read them.
    untracked() { git -c core.quotePath=false ls-files --others --directory "$@"; }
    ignore() { sed -n 's/[][*?\\]/\\&/g; s|^[^"].*/$|/&|p' "$1" >>"$state/git/info/exclude"; }
    untracked >"$tmp/added"
    while IFS= read -r path; do
        [ ! -f "${path}pyvenv.cfg" ] && [ ! -d "${path}conda-meta" ] || printf '%s\n' "$path"
    done <"$tmp/added" >"$tmp/environments"
    ignore "$tmp/environments"
    untracked --ignored --exclude-standard >"$state/installed"
    ignore "$state/installed"
    cp "$state/git/info/exclude" .git/info/exclude
    scan
    mv "$GIT_INDEX_FILE" "$state/ready"
}

# current_tree FOLDER: print the id of a tree of the workspace as it is now.
current_tree() {
    enter "$1"
    cp -p "$state/ready" "$GIT_INDEX_FILE"
    scan
    git write-tree
}

# changed_since FOLDER TREE: print the paths that differ from TREE.
changed_since() {
    now=$(current_tree "$1")
    git --git-dir="$state/git" diff-tree -r --no-renames --name-only -z "$2" "$now"
}

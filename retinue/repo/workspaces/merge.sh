# The merge step. It is appended to steps.sh, whose functions and variables it uses.

# merge FOLDER SAVED: FOLDER/plan has a line "NAME PATCH PARENT..." for each revision, where PATCH
# is a file in FOLDER or "-". FOLDER/heads names the revisions to merge. This writes FOLDER/patch,
# and a line in FOLDER/conflicts for each conflict. The workspace is not touched.
merge() {
    enter "$1"
    saved=$2
    use_scratch_repository
    root=$(git commit-tree -m base "$base")
    while read -r name patch parents; do
        commit_revision "$name" "$patch" $parents
    done <"$tmp/plan"

    : >"$tmp/conflicts"
    ours= our_name=
    for name in $(cat "$tmp/heads"); do
        read -r theirs <"$tmp/commits/$name"
        if [ -z "$ours" ]; then
            ours=$theirs our_name=$name
        else
            merge_two "$name"
            our_name="through-$name"
        fi
    done
    git diff-tree --patch --binary --full-index --find-renames "$root" "$ours" >"$tmp/patch"
    cd "$workspace"
    rm -rf "$tmp/tree" "$tmp/git"
}

# A repository whose working tree has files exactly as stored. It shares our objects, so that
# applying the merged patch need not write them again.
use_scratch_repository() {
    format=$(git rev-parse --show-object-format)
    unset GIT_DIR GIT_WORK_TREE
    GIT_DEFAULT_HASH=$format git init --quiet --bare --template= "$tmp/git"
    mkdir "$tmp/git/info" "$tmp/tree" "$tmp/commits"
    echo '* -text -ident -filter !eol !working-tree-encoding !diff !conflict-marker-size' \
        >"$tmp/git/info/attributes"
    printf '[user]\n\tname = Retinue\n\temail = retinue@localhost\n' >>"$tmp/git/config"
    export GIT_DIR="$tmp/git" GIT_WORK_TREE="$tmp/tree" GIT_OBJECT_DIRECTORY="$state/git/objects"
    cd "$tmp/tree"
}

# commit_revision NAME PATCH PARENT...
commit_revision() {
    name=$1 patch=$2 options=
    shift 2
    git read-tree "$base"
    if [ "$patch" != - ] && ! git apply --cached --whitespace=nowarn "$tmp/$patch"; then
        echo "the patch of $name does not apply to the base" >&2
        exit 1
    fi
    for parent; do
        options="$options -p $(cat "$tmp/commits/$parent")"
    done
    tree=$(git write-tree)
    git commit-tree -m "$name" ${options:--p $root} "$tree" >"$tmp/commits/$name"
}

# Merge $theirs, which is named $1, into $ours.
merge_two() {
    bases=$(git merge-base --all "$ours" "$theirs")
    merge_in_index || merge_in_files "$1"
    tree=$(git write-tree)
    ours=$(git commit-tree -m merge -p "$ours" -p "$theirs" "$tree")
}

# This writes no file, and so is much faster. It fails if both sides change one path, and also if
# either deletes one, which could be half of a rename.
merge_in_index() {
    case $bases in *"$newline"*) return 1 ;; esac
    git read-tree --empty &&
        git read-tree -i -m "$bases" "$ours" "$theirs" &&
        [ -z "$(git ls-files --unmerged)" ]
}

merge_in_files() {
    # An earlier merge's files are not in the index, so git would not remove them.
    cd "$tmp"
    rm -rf tree
    mkdir tree
    cd tree
    git read-tree --empty
    git read-tree --reset -u "$ours"
    status=0
    env "GITHEAD_$ours=retinue/$our_name" "GITHEAD_$theirs=retinue/$1" \
        git merge-recursive $bases -- "$ours" "$theirs" >"$tmp/messages" || status=$?
    if [ "$status" -gt 1 ]; then
        cat "$tmp/messages" >&2
        exit "$status"
    fi
    if [ "$status" = 1 ]; then
        sed -n '/^CONFLICT/p' "$tmp/messages" >"$tmp/described"
        [ -s "$tmp/described" ] || echo "CONFLICT with $1" >"$tmp/described"
        cat "$tmp/described" >>"$tmp/conflicts"
        stage_conflicts "$1"
    fi
}

# Stage what git left in the working tree. A conflict that has no markers, such as one in a binary
# file, would pass unnoticed, so both versions of such a file are added under $saved.
stage_conflicts() {
    git ls-files --unmerged >"$tmp/unmerged" # a line is "MODE ID STAGE<tab>PATH"
    sed 's/^[^	]*	//' "$tmp/unmerged" >"$tmp/paths"
    git update-index --force-remove --stdin <"$tmp/paths"
    git ls-files --others >"$tmp/new"
    git update-index --add --replace --stdin <"$tmp/new"

    git grep --cached -I -l -E '^<{7,} retinue/' >"$tmp/marked" || [ $? = 1 ]
    marked=$(cat "$tmp/marked")
    : >"$tmp/entries"
    while IFS='	' read -r entry path; do
        case "$newline$marked$newline" in *"$newline$path$newline"*) continue ;; esac
        case $entry in *2) side=$our_name ;; *3) side=$1 ;; *) continue ;; esac
        case $path in
            \"*) copy="\"$saved/$side/${path#\"}" ;;
            *) copy="$saved/$side/$path" ;;
        esac
        printf '%s\t%s\n' "${entry% *}" "$copy" >>"$tmp/entries"
    done <"$tmp/unmerged"
    if [ ! -s "$tmp/unmerged" ]; then # a conflict between folder renames names no file
        printf '100644 %s\t%s\n' "$(git hash-object -w "$tmp/described")" \
            "$saved/$1/conflicts.txt" >>"$tmp/entries"
    fi
    git update-index --index-info <"$tmp/entries"
}

newline='
'

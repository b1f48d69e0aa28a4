# Steps that a check uses. They are appended to steps.sh, whose functions and variables they use.

# show_file FOLDER PATH: print a file of the base with the patch FOLDER/start, if there is such a
# patch. Print nothing if there is no such file.
show_file() {
    enter "$1"
    read_start
    git cat-file blob "$start:$2" 2>/dev/null || true
}

# restore FOLDER: make the paths in FOLDER/paths, in the workspace, what they are in that start.
# FOLDER/existing lists those of them that it has.
restore() {
    enter "$1"
    read_start
    xargs -0 rm -rf -- <"$tmp/paths"
    git checkout-index --force -z --stdin <"$tmp/existing"
}

# select_part FOLDER: write to FOLDER/part a patch that is like FOLDER/patch where the gitignore
# patterns in FOLDER/patterns match, and elsewhere like FOLDER/start, or like the base if there is
# no such file. FOLDER/part is empty if that adds nothing to the start.
select_part() {
    enter "$1"
    git read-tree "$base"
    git apply --cached --whitespace=nowarn "$tmp/patch"
    git ls-files -z --stage --ignored --cached --exclude-from="$tmp/patterns" >"$tmp/entries"
    read_start
    git ls-files -z --ignored --cached --exclude-from="$tmp/patterns" >"$tmp/paths"
    git update-index --force-remove -z --stdin <"$tmp/paths"
    git update-index -z --index-info <"$tmp/entries"
    part=$(git write-tree)
    : >"$tmp/part"
    [ "$part" = "$start" ] || git diff-tree -p --binary --full-index "$base" "$part" >"$tmp/part"
}

# list_start FOLDER: write the paths of that start to FOLDER/paths.
list_start() {
    enter "$1"
    read_start
    git ls-files -z >"$tmp/paths"
}

# list_changes FOLDER: write the paths at which FOLDER/patch differs from that start, likewise.
list_changes() {
    enter "$1"
    read_start
    git read-tree "$base"
    git apply --cached --whitespace=nowarn "$tmp/patch"
    git diff-index --cached --no-renames --name-only -z "$start" >"$tmp/paths"
}

read_start() {
    git read-tree "$base"
    [ ! -f "$tmp/start" ] || git apply --cached --whitespace=nowarn "$tmp/start"
    start=$(git write-tree)
}

# show_diff FOLDER: write what FOLDER/patch changes beyond that start to FOLDER/diff, for a reader,
# and print the list of changed files.
show_diff() {
    enter "$1"
    read_start
    git read-tree "$base"
    git apply --cached --whitespace=nowarn "$tmp/patch"
    git diff-index --cached --find-renames --patch "$start" >"$tmp/diff"
    git diff-index --cached --find-renames --stat=200,160,200 --stat-graph-width=10 "$start"
}

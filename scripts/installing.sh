# What the scripts that install the tests' tools share. Source it from the repository's root.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# need PACKAGE CHECK...: installs the Debian package unless the check succeeds.
need() {
    local package=$1
    shift
    "$@" >/dev/null 2>&1 && return
    if command -v apt-get >/dev/null; then
        echo "Installing $package"
        as_root apt-get update -qq
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$package" >/dev/null
    fi
    "$@" >/dev/null 2>&1 && return
    echo "The tests need $package (as Debian names it). Install it and run this again." >&2
    exit 1
}

need_java_client() {
    need default-jdk-headless command -v javac
    need librabbitmq-client-java test -e /usr/share/java/amqp-client.jar
}

# need_venv FOLDER REQUIREMENTS [CONSTRAINTS]: makes the venv anew if either file has changed.
need_venv() {
    local folder=$1
    shift
    need python3-venv python3 -c 'import ensurepip, sys; assert sys.version_info >= (3, 11)'
    cmp -s <(cat "$@") "$folder/requirements.txt" && return
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --requirement "$1" ${2:+--constraint "$2"}
    cat "$@" >"$folder/requirements.txt"
}

# unpack FOLDER PACKAGE...: unpacks Debian's packages, and those that they need and the machine lacks, without
# installing them. That adds no account and starts no service.
unpack() {
    local folder=$1 work missing package
    shift
    work=$(mktemp -d "$folder.XXXXXX")
    as_root apt-get update -qq
    missing=$(apt-get install --simulate --reinstall --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }')
    # shellcheck disable=SC2086  # one word for each package
    (cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" $missing)
    for package in "$work"/*.deb; do dpkg-deb --extract "$package" "$work/root"; done
    mv "$work/root" "$folder"
    rm -rf "$work"
}

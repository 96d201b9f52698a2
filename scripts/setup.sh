# Set-up for scripts/run, scripts/test and scripts/bench, which source this file.
# It installs only what is missing, and reports on standard error.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$checkout/.venv

say() { echo "statefs: $*" >&2; }
fail() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }
python_has() { "$python" -c "import importlib.util as u; assert u.find_spec('$1')" 2>/dev/null; }

# Whether a Debian package's content is here, however it was installed.
provided() {
    case $1 in
        bubblewrap) has bwrap ;;
        e2fsprogs) PATH=$PATH:/usr/sbin:/sbin has mkfs.ext4 ;;
        fuse3) has fusermount3 ;;
        inotify-tools) has inotifywait ;;
        libc6-dev) test -e /usr/include/stdio.h ;;
        libfuse3-dev) pkg-config --exists fuse3 2>/dev/null ;;
        libpython*-testsuite) python_has test.test_os ;;
        nodejs) has node ;;
        postgresql) has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ;;
        procps) has ps ;;
        python*-dev) test -e "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ;;
        python*-venv) python_has ensurepip ;;
        ripgrep) has rg ;;
        time) test -x /usr/bin/time ;;
        uidmap) has newuidmap ;;
        *) has "$1" ;;
    esac
}

need_packages() {
    local package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
    for package; do provided "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    has apt-get || fail "install your system's equivalents of these Debian packages: ${missing[*]}"
    if ((EUID != 0)); then
        has sudo || fail "there is no sudo; as root, run: apt-get install ${missing[*]}"
        as_root=(sudo "${as_root[@]}")
    fi
    say "installing with apt-get: ${missing[*]}"
    # One unreachable source fails the update, though the packages may still be there to install.
    "${as_root[@]}" apt-get update -qq </dev/null >&2 || true
    "${as_root[@]}" apt-get install -qqy --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" \
        </dev/null >/dev/null || fail "apt-get could not install: ${missing[*]}"
}

# Sets `python` to an interpreter that is new enough, and `python_version` to, say, 3.11.
need_python() {
    local version='import sys; assert sys.version_info >= (3, 11); print(*sys.version_info[:2], sep=".")'
    need_packages python3
    # The system's comes first: it is built with optimisations that a self-compiled one lacks.
    for python in /usr/bin/python3 python3 python3.{14,13,12,11}; do
        python_version=$("$python" -c "$version" 2>/dev/null) && return
    done
    fail "Python 3.11 or later is needed, and python3 is $(python3 -V); install a newer one beside it"
}

# Installs the checkout into .venv, editable, with the extras named (if any).
need_venv() {
    local target=$checkout${1:+[$1]} stamp=$venv/.installed${1:+-$1} wanted
    wanted=$checkout:$(sed -s '/^\[tool\./,$d' "$checkout"/{pyproject.toml,constraints.txt} | cksum)
    [[ -x $venv/bin/python && -e $stamp && $(<"$stamp") == "$wanted" ]] && return
    need_python
    # pyfuse3 is published as source only.
    need_packages fuse3 libfuse3-dev pkg-config gcc libc6-dev "python$python_version"-{dev,venv}
    say "installing statefs${1:+[$1]} and its Python dependencies into $venv"
    [[ -x $venv/bin/python && -x $venv/bin/pip ]] || "$python" -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint "$checkout/constraints.txt" --editable "$target" </dev/null >&2 ||
        fail "pip could not install statefs; its message is above"
    echo "$wanted" | tee "$stamp" >"$venv/.installed"
}

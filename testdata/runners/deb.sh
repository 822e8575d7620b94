#!/bin/bash -e
# deb.sh NAME VERSION [DEPENDS] builds /var/lib/debs/NAME-VERSION.deb, and gives the box a database of packages.
# Each version has a file that the next one lacks, and a script that writes what no list names.
mkdir -p /var/lib/dpkg/{info,updates,triggers} /var/lib/debs
touch /var/lib/dpkg/status
tree=$(mktemp -d)
mkdir -p "$tree"/{DEBIAN,etc,opt/"$1"}
chmod 755 "$tree"
echo "$2" | tee "$tree/opt/$1/"{version,"only-in-$2"} >"$tree/etc/$1.conf"
echo "/etc/$1.conf" >"$tree/DEBIAN/conffiles"
printf '%s\n' "Package: $1" "Version: $2" "Architecture: all" "Maintainer: a" "Description: a" ${3:+"Depends: $3"} >"$tree/DEBIAN/control"
printf '#!/bin/sh\nmkdir -p /var/lib/%s; echo %s >/var/lib/%s/index\n' "$1" "$2" "$1" | install /dev/stdin "$tree/DEBIAN/postinst"
dpkg-deb -Znone -b "$tree" "/var/lib/debs/$1-$2.deb" >/dev/null
rm -r "$tree"

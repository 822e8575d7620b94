#!/bin/bash -e
# debs.sh FOLDER NAME... makes an apt repository. Each package has a program /opt/NAME/greet, which
# is set-uid, and a script that adds an account NAME, gives it a folder and runs a command as it.
repository=$1
mkdir -p "$repository"
cd "$repository"
for name in "${@:2}"; do
	mkdir -p "$name/DEBIAN" "$name/opt/$name"
	printf '%s\n' "Package: $name" 'Version: 1' 'Architecture: all' 'Maintainer: nobody' 'Description: test' >"$name/DEBIAN/control"
	printf '#!/bin/sh\necho "greetings from %s"\n' "$name" | install -m 4755 /dev/stdin "$name/opt/$name/greet"
	install /dev/stdin "$name/DEBIAN/postinst" <<-END
		#!/bin/sh -e
		useradd --system --user-group --shell /bin/sh $name
		install -d -m 700 -o $name /var/lib/$name
		su $name -c 'id -un >/var/lib/$name/owner'
	END
	dpkg-deb --build -Znone "$name" "$name.deb" >/dev/null
	cat "$name/DEBIAN/control"
	printf '%s\n' "Filename: ./$name.deb" "Size: $(stat -c %s "$name.deb")" "SHA256: $(sha256sum <"$name.deb" | cut -d' ' -f1)" ''
	rm -r "$name"
done >Packages

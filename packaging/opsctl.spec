# For build-rpm, which builds the program first. The files are those of the .deb in Cargo.toml.

# The program is packed as it was built, with no debug package beside it.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# Newer releases of RPM would otherwise want a changelog to take a date from.
%global source_date_epoch_from_changelog 0

%global units opsctl-agent.service opsctl-watch.service opsctl-doctor.timer opsctl-doctor.service

Name: opsctl
Version: %{opsctl_version}
Release: 1
Summary: Shows where a workload node's scheduler and kernel disagree, and repairs it
License: MIT OR Apache-2.0

%description
opsctl shows the allocations of a Nomad client, or of its own embedded agent,
beside the live process tree. It finds and repairs orphans, duplicates and dead
executors, and gates upgrades.

%install
cd "%{source_dir}"
put() {
	folder=$1
	shift
	install -D -m 644 -t "%{buildroot}/usr/$folder" "$@"
}
install -D -m 755 -t "%{buildroot}/usr/bin" "%{release_dir}/opsctl"
put share/man/man1 "%{release_dir}/assets/"*.1.gz
put share/bash-completion/completions "%{release_dir}/assets/opsctl"
put share/zsh/site-functions "%{release_dir}/assets/_opsctl"
put share/fish/vendor_completions.d "%{release_dir}/assets/opsctl.fish"
put share/doc/opsctl LICENSE-* README.md
put share/doc/opsctl/screenshots screenshots/*
put share/doc/opsctl/docs docs/schema.json
find docs -name '*.md' | while read -r page; do put "share/doc/opsctl/$(dirname "$page")" "$page"; done
put share/doc/opsctl/packaging packaging/alerts.yml packaging/watch.nomad.hcl
put share/doc/opsctl/packaging/ansible packaging/ansible/*
put share/doc/opsctl/examples fixtures/jobs/*
for unit in %{units}; do put lib/systemd/system "packaging/$unit"; done

%files
%defattr(-, root, root, 755)
/usr/bin/opsctl
/usr/lib/systemd/system/opsctl-*
/usr/share/bash-completion/completions/opsctl
/usr/share/zsh/site-functions/_opsctl
/usr/share/fish/vendor_completions.d/opsctl.fish
%doc /usr/share/man/man1/opsctl*
%doc /usr/share/doc/opsctl

# Installing or upgrading starts nothing, so the usual macros, which apply presets and restart
# services, are not used. An agent should restart only between the two upgrade gates.
%post
if [ -d /run/systemd/system ]; then
	systemctl --system daemon-reload >/dev/null || true
fi

%preun
# This also runs for the old version in an upgrade, and then one version is left.
if [ "$1" -eq 0 ]; then
	systemctl --system --no-reload disable %{units} >/dev/null 2>&1 || true
	if [ -d /run/systemd/system ]; then
		systemctl --system stop %{units} >/dev/null || true
	fi
fi

%postun
if [ -d /run/systemd/system ]; then
	systemctl --system daemon-reload >/dev/null || true
fi

# For RHEL 9 and its kin. build-rpm gives `project` and `cordon_version`. It packs the release build as it is, and
# uses none of Red Hat's macros, so that any distribution's rpmbuild can make it.

# cordon uses an installed preload library only if it is, byte for byte, the one that it embeds.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
# The preload libraries are loaded by jobs, each with a C library of its own.
%global __requires_exclude_from ^/usr/lib/cordon/
%global __provides_exclude_from ^/usr/lib/cordon/
# Only those who build against the compound library need this.
%global __requires_exclude ^/usr/bin/pkg-config$

Name: cordon
Version: %{cordon_version}
Release: 1.el9
Summary: RDMA accounting and limits, system call advice, and lock checks
License: GPL-2.0-only OR MIT
ExclusiveArch: x86_64
Requires(post): systemd
Suggests: cordon-dkms

%description
cordon shows RDMA traffic per process and caps it per cgroup, turns system
call traces into advice on what to consolidate, and finds lock and
reference-count bugs at run time. It uses eBPF on a stock kernel.

%package dkms
Summary: Optional kernel modules of cordon
BuildArch: noarch
Requires: dkms

%description dkms
One adds RDMA tracepoints and paces Soft-RoCE senders. The other runs a list
of file system calls as one. Neither is loaded until it is asked for.

%install
make -sC '%{project}' install DESTDIR='%{buildroot}' PREFIX=/usr LIBDIR=/usr/lib64
install -D -m 644 -t '%{buildroot}/usr/share/licenses/cordon' '%{project}/LICENSE'
install -d '%{buildroot}/etc/cordon/policy.d'
chmod 755 '%{buildroot}/usr/lib64/libcordon_compound.so.0'
gzip -9n '%{buildroot}'/usr/share/man/man1/*.1
mv '%{buildroot}/usr/share/zsh/vendor-completions' '%{buildroot}/usr/share/zsh/site-functions'
# Whatever `make install` left, and the folders that are cordon's own.
(cd '%{buildroot}' && find . -type d -path '*/cordon*' -printf '%%%%dir /%%P\n' -o ! -type d -printf '/%%P\n') >files
make -sC '%{project}' install-module-source DESTDIR='%{buildroot}' PREFIX=/usr VERSION=%{version}

%post
systemd-sysusers cordon.conf
systemd-tmpfiles --create cordon.conf || :
[ "$1" != 1 ] || systemctl --no-reload preset cordon.service || :

%preun
if [ "$1" = 0 ]; then
    systemctl --no-reload disable cordon.service || :
    [ ! -d /run/systemd/system ] || systemctl stop cordon.service || :
fi

%postun
[ "$1" != 0 ] || rm -rf /var/cache/cordon /run/cordon

%posttrans
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload && systemctl try-restart cordon.service || :
fi

%preun dkms
for name in cordon cordon-compound; do
    dkms remove "$name/%{version}" --all || :
done

# After the old package's %%preun, which may name the same version.
%posttrans dkms
for name in cordon cordon-compound; do
    dkms add "$name/%{version}"
    dkms install "$name/%{version}" || echo "cordon-dkms: $name is not built for the running kernel" >&2
done

%files -f files

%files dkms
/usr/src/cordon-%{version}
/usr/src/cordon-compound-%{version}

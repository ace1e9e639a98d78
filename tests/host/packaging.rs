//! The packages and the deployment files.

use crate::common::*;

/// Runs a script in a copy of this system that has no build folder, and whose changes go to
/// `changes`.
fn in_scratch_system(sandbox: &Sandbox, script: &str) -> String {
    sandbox.write("inside", script);
    sandbox.run(&format!(
        r#"unshare -m bash -ec '
        mkdir layers root && mount -t tmpfs none layers && mkdir layers/changes layers/work
        mount -t overlay none -o lowerdir=/,upperdir=layers/changes,workdir=layers/work root
        for folder in dev proc sys; do mount --rbind /$folder root/$folder; done
        mount -t tmpfs none root/run && mount -t tmpfs none root/tmp
        cp -r inside stage root/tmp && mkdir root/run/changes &&
            mount --bind layers/changes root/run/changes
        mkdir -p root/run/kernels &&
            mount --bind "${{CORDON_CACHE:-$HOME/.cache/cordon}}" root/run/kernels
        [ ! -d root{PROJECT} ] || mount -t tmpfs none root{PROJECT}
        env -i PATH=/usr/local/bin:/usr/bin:/usr/sbin chroot root bash -exo pipefail /tmp/inside'"#
    ))
}

/// Records, reports, checks and gates with the `cordon` on the PATH.
const USE_IT: &str = r#"
    cordon record -o t --rdma-source gate -- \
        env LD_LIBRARY_PATH=fake ./post_shapes partly >/dev/null
    cordon report t | grep ' 2220 '
    { cordon check -- ./bank 2>&1 || true; } | grep 'lock-order (confirmed)'
    cordon run -- grep libcordon-gate /proc/self/maps
"#;

fn stage_programs(sandbox: &Sandbox) {
    sandbox.run(
        "mkdir stage && cd $(dirname $(which bank)) && cp -r bank post_shapes fake $OLDPWD/stage",
    );
}

#[test]
fn the_debs_install_work_upgrade_build_their_modules_and_leave_nothing() {
    let sandbox = Sandbox::new();
    stage_programs(&sandbox);
    sandbox.run(&format!(
        "{PROJECT}/tests/vm/fetch-kernel 6.1 && {PROJECT}/tests/vm/fetch-kernel 6.12"
    ));
    sandbox.run(&format!("{PROJECT}/packaging/build-deb 0.0.1 $PWD/stage"));
    let script = format!(
        r#"cd /tmp/stage
        dpkg-deb -R cordon_0.0.1_*.deb next &&
            sed -i 's/^Version:.*/Version: 0.0.2/' next/DEBIAN/control
        dpkg-deb -Znone -b next next.deb
        dpkg -i cordon_0.0.1_*.deb
        getent group cordon
        test -z "$(systemd-analyze verify --man=no cordon.service 2>&1)"
        test "$(cordon run --print-preload)" = /usr/lib/cordon/libcordon-gate.so
        test ! -e /run/changes/var/cache/cordon
        ls /usr/share/man/man1/cordon-top.1.gz /usr/share/bash-completion/completions/cordon ||
            grep -r path-exclude /etc/dpkg
        dpkg -i next.deb
        {USE_IT}

        add_kernel() {{
            headers=$(echo /run/kernels/kernel-$1/usr/src/linux-headers-*-amd64)
            version=${{headers##*headers-}}
            mkdir /lib/modules/$version && ln -s $headers /lib/modules/$version/build
        }}
        installed() {{ modinfo -F name /lib/modules/$version/updates/dkms/* | sort | xargs; }}
        mount --mkdir -t tmpfs none /lib/modules
        add_kernel 6.1
        dpkg --unpack cordon-dkms_*.deb
        sed -i '1i #error' /usr/src/cordon-0.0.1/device.c
        dpkg --configure cordon-dkms 2>&1 | grep 'cordon did not build'
        test "$(installed)" = cordon_compound
        sed -i 1d /usr/src/cordon-0.0.1/device.c
        dkms install cordon/0.0.1 -k $version
        test "$(installed)" = 'cordon cordon_compound'
        add_kernel 6.12
        dkms autoinstall -k $version
        test "$(installed)" = 'cordon cordon_compound'

        install -D /dev/null /var/lib/cordon/history.db
        dpkg --purge cordon cordon-dkms
        test -z "$(find /run/changes /lib/modules -name '*cordon*' ! -type c | tee /dev/stderr)""#
    );
    in_scratch_system(&sandbox, &script);
}

/// Packs the rpms into `stage`, and returns a query on the one that is not for DKMS.
fn build_rpms(sandbox: &Sandbox) -> impl Fn(&str) -> String {
    sandbox.run(&format!("{PROJECT}/packaging/build-rpm 0.0.1 stage"));
    |query| {
        sandbox.run(&format!(
            "rpm -qp --dbpath $PWD/db {query} stage/cordon-0.0.1-1.el9.x86_64.rpm"
        ))
    }
}

#[test]
fn the_rpm_has_what_the_deb_has_and_needs_only_what_rhel_9_has() {
    let sandbox = Sandbox::new();
    let query = build_rpms(&sandbox);
    let files = query("--list");
    for path in [
        "/etc/cordon/policy.d",
        "/usr/bin/cordon",
        "/usr/include/cordon/compound.h",
        "/usr/lib/cordon/libcordon-gate.so",
        "/usr/lib/cordon/libcordon-locks.so",
        "/usr/lib/systemd/system/cordon.service",
        "/usr/lib/sysusers.d/cordon.conf",
        "/usr/lib/tmpfiles.d/cordon.conf",
        "/usr/lib64/libcordon_compound.so.0",
        "/usr/lib64/pkgconfig/cordon-compound.pc",
        "/usr/share/bash-completion/completions/cordon",
        "/usr/share/cordon/slurm-epilog.sh",
        "/usr/share/cordon/slurm-task-prolog.sh",
        "/usr/share/licenses/cordon/LICENSE",
        "/usr/share/man/man1/cordon-daemon.1.gz",
        "/usr/share/zsh/site-functions/_cordon",
    ] {
        assert!(
            files.lines().any(|line| line == path),
            "no {path} in {files}"
        );
    }
    assert!(
        files.lines().all(|path| path.contains("cordon")),
        "it owns a folder of the system: {files}"
    );
    assert!(
        query("--qf '[%{FILEUSERNAME}:%{FILEGROUPNAME}\\n]'")
            .lines()
            .all(|owner| owner == "root:root")
    );

    // rpm's own scanner says what RHEL 9's glibc provides. The rest is on every RHEL 9, whose rpm
    // is 4.16.
    let glibc = sandbox.run(&format!(
        "ls $({PROJECT}/tests/vm/fetch-glibc \
         2.34)/lib64/{{libc.so.6,libm.so.6,ld-linux-x86-64.so.2}} |
            /usr/lib/rpm/elfdeps --provides"
    ));
    let others = [
        "/bin/sh",
        "/bin/bash",
        "/usr/bin/env",
        "systemd",
        "rtld(GNU_HASH)",
        "libgcc_s.so.1()(64bit)",
        "libgcc_s.so.1(GCC_3.0)(64bit)",
        "libgcc_s.so.1(GCC_3.3)(64bit)",
        "libgcc_s.so.1(GCC_4.2.0)(64bit)",
        "rpmlib(CompressedFileNames)",
        "rpmlib(FileDigests)",
        "rpmlib(PayloadFilesHavePrefix)",
    ];
    let needs = query("--qf '[%{REQUIRENAME}\\n]'");
    assert!(needs.contains("libc.so.6(GLIBC_"), "{needs}");
    for need in needs.lines() {
        assert!(
            glibc.lines().chain(others).any(|provided| provided == need),
            "RHEL 9 may not have {need}"
        );
    }
    assert!(
        sandbox
            .run("rpm -qp --dbpath $PWD/db --requires stage/cordon-dkms-*.noarch.rpm")
            .contains("dkms\n")
    );
}

#[test]
fn the_rpms_install_work_on_rhel_9s_glibc_and_leave_nothing() {
    let sandbox = Sandbox::new();
    stage_programs(&sandbox);
    let _ = build_rpms(&sandbox);
    sandbox.run(&format!(
        "cp -rL $({PROJECT}/tests/vm/fetch-glibc \
            2.34)/lib64/{{libc.so.6,libm.so.6,ld-linux*}} stage"
    ));
    // Debian 12's libgcc needs a newer glibc. Debian 11's is older than RHEL 9's.
    sandbox.run(&format!(
        "cp -L $({PROJECT}/tests/vm/fetch-glibc 2.31)/lib64/libgcc_s.so.1 stage"
    ));
    let script = format!(
        r#"cd /tmp/stage
        # Debian's files are not in rpm's database, so it cannot check the dependencies here.
        rpm --dbpath /tmp/db --nodeps -i cordon-*.rpm
        rpm --dbpath /tmp/db --nodeps --verify cordon cordon-dkms
        getent group cordon
        test -d /run/cordon
        test -z "$(systemd-analyze verify --man=no cordon.service 2>&1)"
        test "$(cordon run --print-preload)" = /usr/lib/cordon/libcordon-gate.so
        test "$(dkms status | grep -c '^cordon.*/0.0.1')" = 2

        rhel="$PWD/ld-linux-x86-64.so.2 --library-path $PWD"
        $rhel --list /usr/bin/cordon | grep "libc.so.6 => $PWD/"
        test -z "$(LD_BIND_NOW=1 $rhel --preload /usr/lib64/libcordon_compound.so.0 \
            /bin/true 2>&1 || echo failed)"
        cordon() {{ LD_BIND_NOW=1 $rhel /usr/bin/cordon "$@"; }}
        {USE_IT}

        rpm --dbpath /tmp/db --nodeps --reinstall cordon-*.rpm
        test "$(dkms status | grep -c '^cordon.*/0.0.1')" = 2
        rpm --dbpath /tmp/db -e cordon cordon-dkms
        test -z "$(find /run/changes -name '*cordon*' ! -type c | tee /dev/stderr)""#
    );
    in_scratch_system(&sandbox, &script);
}

#[test]
fn make_install_works_and_make_uninstall_takes_it_all_away() {
    let sandbox = Sandbox::new();
    stage_programs(&sandbox);
    let make = format!("make -sC {PROJECT} PREFIX=$PWD/prefix");
    sandbox.run(&format!(
        "set -e; {make} install install-module-source; PATH=$PWD/prefix/bin:/usr/bin; cd stage; \
         {USE_IT}"
    ));
    let gate = format!(
        "{}/lib/cordon/${{PLATFORM}}/libcordon-gate.so",
        sandbox.path("prefix").display()
    );
    assert_eq!(
        sandbox
            .run("LD_PRELOAD=libm.so.6 prefix/share/cordon/slurm-task-prolog.sh | grep LD_PRELOAD"),
        format!("export LD_PRELOAD={gate}:libm.so.6\n")
    );
    assert_eq!(
        sandbox.run(&format!("{make} uninstall && find prefix ! -type d")),
        ""
    );
}

#[test]
fn the_preload_libraries_need_no_glibc_newer_than_2_17() {
    let versions = Sandbox::new().run(
        "cordon unpack . && objdump -p lib/cordon/*.so | grep -o 'GLIBC_[A-Z0-9._]*' | sort -Vu",
    );
    let is_old = |version: &str| {
        version
            .split('.')
            .nth(1)
            .is_some_and(|minor| minor.parse::<u32>().unwrap() <= 17)
    };
    assert!(versions.lines().all(is_old), "{versions}");
}

#[test]
fn beside_a_vendors_stack_the_module_is_built_with_its_headers_or_not_at_all() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "modinfo",
        "#!/bin/sh\necho /lib/modules/5.14/updates/dkms/ib_core.ko\n",
    );
    let headers = sandbox.run(&format!(
        "echo -n $({PROJECT}/tests/vm/fetch-kernel 6.1)/usr/src/linux-headers-*-amd64"
    ));
    sandbox.run(&format!(
        "chmod +x modinfo; cp -r {PROJECT}/kmod/cordon module; \
         cp {PROJECT}/abi/{{module_table,pacer}}.h module"
    ));
    let build = format!(
        "export PATH=$PWD:$PATH OFED_ROOT=$PWD; cd module; \
         {PROJECT}/packaging/dkms/build-rdma-module 5.14 {headers}"
    );
    sandbox
        .attempt(&build)
        .assert_refused(1, &["vendor's", "install"]);

    // Like a vendor's, these headers work only after its adaptation to the kernel, and it exports
    // symbols of its own.
    sandbox.run("mkdir -p x86_64/5.14/include/{linux,rdma}");
    sandbox.write(
        "x86_64/5.14/include/linux/compat-2.6.h",
        "#define VENDOR_VERBS <rdma/ib_verbs.h>\n",
    );
    sandbox.write(
        "x86_64/5.14/include/rdma/ib_verbs.h",
        "#include_next VENDOR_VERBS\n#define ib_register_client vendor_register_client\n\
         int vendor_register_client(struct ib_client *client);\n",
    );
    sandbox.write(
        "x86_64/5.14/Module.symvers",
        "0x12345678\tvendor_register_client\tib_core\tEXPORT_SYMBOL\t\n",
    );
    sandbox.run(&build);
    assert!(
        sandbox
            .run("modprobe --dump-modversions module/cordon.ko")
            .contains("0x12345678\tvendor_register_client")
    );
}

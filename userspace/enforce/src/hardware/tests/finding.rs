//! From a device or a name to its function, and from there to its devlink port.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use cordon_model::rdma::function::FunctionNumber;
use cordon_tracer::core::native::*;
use cordon_tracer::core::netlink::Attributes;
use cordon_tracer::rdma::Device;
use tempfile::TempDir;

use super::fake_nic::function;
use crate::hardware::devlink::choose_port;
use crate::hardware::functions::Function;
use crate::hardware::sysfs::Sysfs;

const PF: &str = "0000:3b:00.0";

/// One ConnectX port with two virtual functions and a subfunction, laid out as the kernel does it.
fn mock_sysfs() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    };
    let link = |path: String, target: String| symlink(target, at(&path)).unwrap();
    let write = |path: String, text: &str| fs::write(at(&path), text).unwrap();
    let add_to_bus = |path: &str, bus: &str| {
        let name = path.rsplit('/').next().unwrap();
        link(
            format!("devices/{path}/subsystem"),
            format!("../../bus/{bus}"),
        );
        link(
            format!("bus/{bus}/devices/{name}"),
            format!("../../../devices/{path}"),
        );
    };
    let add_to_class = |path: &str, class: &str, name: &str| {
        let folder = format!("devices/{path}/{class}/{name}");
        let parent = path.rsplit('/').next().unwrap();
        link(format!("{folder}/device"), format!("../../../{parent}"));
        link(format!("class/{class}/{name}"), format!("../../{folder}"));
    };

    add_to_bus(PF, "pci");
    add_to_class(PF, "infiniband", "mlx5_0");
    for (name, index) in [("eth0", "4\n"), ("eth0_r1", "12\n")] {
        add_to_class(PF, "net", name);
        write(format!("class/net/{name}/ifindex"), index);
        write(format!("class/net/{name}/dev_port"), "0\n");
    }
    for (vf, address, device) in [
        (1, "0000:3b:00.3", "mlx5_3"),
        (10, "0000:3b:01.4", "mlx5_12"),
    ] {
        add_to_bus(address, "pci");
        add_to_class(address, "infiniband", device);
        link(format!("devices/{address}/physfn"), format!("../{PF}"));
        link(format!("devices/{PF}/virtfn{vf}"), format!("../{address}"));
    }
    let subfunction = format!("{PF}/mlx5_core.sf.2");
    add_to_bus(&subfunction, "auxiliary");
    add_to_class(&subfunction, "infiniband", "mlx5_20");
    write(format!("devices/{subfunction}/sfnum"), "88\n");
    write("class/infiniband/rxe0/parent".into(), "eth0\n");
    write("class/net/lo/ifindex".into(), "1\n");
    root
}

fn shown(function: Result<Function, String>) -> String {
    function.map_or_else(|reason| reason, |function| function.to_string())
}

#[test]
fn a_devices_function_is_found_from_whichever_namespace_has_the_device() {
    let (own, of_pod) = (mock_sysfs(), mock_sysfs());
    fs::remove_dir_all(own.path().join("class/infiniband")).unwrap();
    for (name, expected) in [
        ("mlx5_3", "pci/0000:3b:00.0 vf 1"),
        ("mlx5_12", "pci/0000:3b:00.0 vf 10"),
        ("mlx5_20", "pci/0000:3b:00.0 sf 88"),
        ("mlx5_0", "mlx5_0 is not a virtual function of this host"),
        ("rxe0", "rxe0 is not a virtual function of this host"),
    ] {
        let device = Device {
            name: name.into(),
            is_soft_roce: name == "rxe0",
            folder: of_pod.path().join(Path::new("class/infiniband").join(name)),
        };
        assert_eq!(shown(Sysfs(own.path()).function_of(&device)), expected);
    }
}

#[test]
fn a_named_function_is_found_and_so_is_its_parents_own_interface() {
    let root = mock_sysfs();
    let sysfs = Sysfs(root.path());
    for (name, expected) in [
        ("3b:01.4", "pci/0000:3b:00.0 vf 10"),
        ("eth0 sf 88", "pci/0000:3b:00.0 sf 88"),
        (
            "3b:00.0",
            "0000:3b:00.0 is not a virtual function of this host",
        ),
        ("5e:00.2", "this host has no PCI function 0000:5e:00.2"),
        ("eth9 vf 0", "this host has no interface eth9"),
        ("lo vf 0", "lo is not a NIC's interface"),
    ] {
        assert_eq!(shown(sysfs.named(&name.parse().unwrap())), expected);
    }
    assert_eq!(sysfs.interface_of(&function(1).parent).unwrap(), 4);

    fs::write(root.path().join("class/net/eth0_r1/dev_port"), "1\n").unwrap();
    assert!(sysfs.interface_of(&function(1).parent).is_err());
}

#[test]
fn a_functions_port_is_told_from_those_of_other_devices_hosts_and_physical_functions() {
    let port = |index, device, flavour: u32, controller, pf: u16| {
        Attributes::default()
            .with_text(DEVLINK_ATTR_BUS_NAME, "pci")
            .with_text(DEVLINK_ATTR_DEV_NAME, device)
            .with_number(DEVLINK_ATTR_PORT_INDEX, index)
            .with(DEVLINK_ATTR_PORT_FLAVOUR, &(flavour as u16).to_ne_bytes())
            .with_number(DEVLINK_ATTR_PORT_CONTROLLER_NUMBER, controller)
            .with(DEVLINK_ATTR_PORT_PCI_PF_NUMBER, &pf.to_ne_bytes())
    };
    let vf = |index, device, controller, pf, vf: u16| {
        port(index, device, DEVLINK_PORT_FLAVOUR_PCI_VF, controller, pf)
            .with(DEVLINK_ATTR_PORT_PCI_VF_NUMBER, &vf.to_ne_bytes())
    };
    let ports = [
        vf(1, "0000:3b:00.1", 0, 0, 3),
        vf(2, PF, 1, 0, 3),
        vf(3, PF, 0, 1, 3),
        vf(4, PF, 0, 0, 3),
        vf(5, PF, 0, 2, 7),
        port(6, PF, DEVLINK_PORT_FLAVOUR_PCI_SF, 0, 0)
            .with_number(DEVLINK_ATTR_PORT_PCI_SF_NUMBER, 3),
    ];
    let subfunction = Function {
        number: FunctionNumber::Sf(3),
        ..function(0)
    };
    let found = [function(3), function(7), subfunction, function(0)];
    let found = found.map(|function| choose_port(&ports, &function));
    assert_eq!(found, [Some(4), Some(5), Some(6), None]);
}

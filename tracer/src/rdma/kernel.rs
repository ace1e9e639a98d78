//! The kernel source: the tracepoints of cordon's module if it is loaded first, and else kprobes on
//! each driver.
//!
//! Modules are loaded and unloaded at any time, and a kprobe dies silently with its module. So
//! every round checks which *load* of each module is present, and attaches to a new one. A failure
//! is remembered for its load too, and not tried again.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use aya::maps::{MapData, RingBuf};
use cordon_model::rdma::{self, QueuePair, QueuePairId, Source};
use cordon_model::{Event, ProbeState, ProbeStatus};

use super::counters::transport_name;
use super::flows::Flows;
use crate::core::abi;
use crate::core::bpf::{BpfObject, Context, KernelBtf, LoadSettings, embedded, require_privilege};
use crate::core::error::{Error, Result};
use crate::core::probe::Sink;

pub const MODULE: &str = "cordon";
pub(super) const SOFT_ROCE: &str = "rdma_rxe";

/// Each driver's module, and the function through which the kernel's own consumers post.
const DRIVERS: [(&str, &str); 12] = [
    (SOFT_ROCE, "rxe_post_send"),
    ("bnxt_re", "bnxt_re_post_send"),
    ("erdma", "erdma_post_send"),
    ("hns_roce_hw_v2", "hns_roce_v2_post_send"),
    ("irdma", "irdma_post_send"),
    ("iw_cxgb4", "c4iw_post_send"),
    ("mlx4_ib", "mlx4_ib_post_send"),
    ("mlx5_ib", "mlx5_ib_post_send"),
    ("qedr", "qedr_post_send"),
    ("rdmavt", "rvt_post_send"),
    ("siw", "siw_post_send"),
    ("vmw_pvrdma", "pvrdma_post_send"),
];

/// A number that changes each time a module is loaded; `None` while it is not ready.
pub fn load_of(module: &str) -> Option<u64> {
    let state = format!("/sys/module/{module}/initstate");
    if fs::read(&state).ok()? != b"live\n" {
        return None;
    }
    Some(fs::metadata(state).ok()?.ino())
}

/// The BPF objects that are attached to RDMA drivers.
pub struct KernelSource {
    context: Context,
    /// Requests that were posted before it attached are left to the gates' lifetimes.
    skips_outstanding: bool,
    /// For what is posted, by module.
    attached: BTreeMap<&'static str, ModuleAttachment>,
    /// For the requests that reach Soft-RoCE's queue pairs. cordon's module has no tracepoint for
    /// those.
    responder: Option<ModuleAttachment>,
}

/// What came of attaching to one load of a module.
struct ModuleAttachment {
    load: u64,
    objects: Result<Vec<FlowObject>>,
}

/// An object that counts flows.
struct FlowObject {
    object: BpfObject,
    flows: Flows,
    /// Queue pairs that are created and destroyed, where the object logs them.
    changes: Option<RingBuf<MapData>>,
}

impl KernelSource {
    pub fn new(context: &Context, skips_outstanding: bool) -> Self {
        Self {
            context: context.clone(),
            skips_outstanding,
            attached: BTreeMap::new(),
            responder: None,
        }
    }

    pub fn follow_drivers(&mut self) {
        self.follow_posts();
        let load = load_of(SOFT_ROCE).filter(|_| self.sees_soft_roce());
        if load != self.responder.as_ref().map(|responder| responder.load) {
            self.responder = load.map(|load| ModuleAttachment {
                load,
                objects: attach_responder(&self.context),
            });
        }
    }

    fn follow_posts(&mut self) {
        self.attached
            .retain(|module, attachment| load_of(module) == Some(attachment.load));

        // Kprobes that work are never handed over to cordon's module, which would count some
        // messages twice or not at all.
        let nothing_works = self.attached.keys().all(|module| !self.works(module));
        if nothing_works
            && !self.attached.contains_key(MODULE)
            && let Some(load) = load_of(MODULE)
        {
            let objects = attach_tracepoints(&self.context);
            self.attached.clear();
            self.attached
                .insert(MODULE, ModuleAttachment { load, objects });
        }
        if self.works(MODULE) || load_of("ib_core").is_none() {
            return;
        }

        for (module, post_send) in DRIVERS {
            let is_wanted = module == SOFT_ROCE || sees_consumers(&self.context);
            if is_wanted
                && !self.attached.contains_key(module)
                && let Some(load) = load_of(module)
            {
                let objects =
                    attach_kprobes(&self.context, module, post_send, self.skips_outstanding);
                self.attached
                    .insert(module, ModuleAttachment { load, objects });
            }
        }
    }

    fn works(&self, module: &str) -> bool {
        self.attached
            .get(module)
            .is_some_and(|attachment| attachment.objects.is_ok())
    }

    pub fn sees_soft_roce(&self) -> bool {
        self.works(MODULE) || self.works(SOFT_ROCE)
    }

    pub fn sees_remote(&self) -> bool {
        self.responder
            .as_ref()
            .is_some_and(|responder| responder.objects.is_ok())
    }

    pub fn is_idle(&self) -> bool {
        self.attached.is_empty()
    }

    pub fn status(&self) -> Option<ProbeStatus> {
        let modules: Vec<_> = self.attached.keys().copied().collect();
        let failure = self
            .attached
            .iter()
            .find_map(|(module, attachment)| Some((module, attachment.objects.as_ref().err()?)));
        let (state, mut detail) = match failure {
            Some((module, error)) => (error.probe_state(), format!("{module}: {error}")),
            None if self.is_idle() => return None,
            None if self.works(MODULE) => (
                ProbeState::Active,
                "the tracepoints of cordon's module".into(),
            ),
            None => (
                ProbeState::Active,
                format!("kprobes on {}", modules.join(", ")),
            ),
        };
        if let Some(responder) = &self.responder
            && let Err(error) = &responder.objects
        {
            detail += &format!("; served and received bytes are unknown: {error}");
        }
        Some(ProbeStatus::new("rdma/kernel", state, detail))
    }

    fn objects(&mut self) -> impl Iterator<Item = &mut FlowObject> {
        let attachments = self.attached.values_mut().chain(&mut self.responder);
        attachments.flat_map(|attachment| attachment.objects.iter_mut().flatten())
    }

    /// Any one of them, since all follow the same target.
    pub fn object(&mut self) -> Option<&mut BpfObject> {
        Some(&mut self.objects().next()?.object)
    }

    pub fn round(&mut self, sink: Sink) -> Result<()> {
        for loaded in self.objects() {
            let mut changes = Vec::new();
            while let Some(record) = loaded.changes.as_mut().and_then(RingBuf::next) {
                changes.push(bytemuck::pod_read_unaligned(&record));
            }
            loaded.flows.report(sink)?;
            report_changes(&changes, sink);
            loaded.object.report_losses(sink)?;
        }
        Ok(())
    }
}

/// Queue pairs that came and went since the last round, which no listing will ever show.
fn report_changes(changes: &[abi::qp_change], sink: Sink) {
    let mut created = BTreeMap::new();
    for change in changes {
        if change.exists != 0 {
            created.insert((change.device, change.qp_number), change);
        } else if let Some(birth) = created.remove(&(change.device, change.qp_number)) {
            let id = QueuePairId {
                device: abi::text(&birth.device),
                qp: birth.qp_number,
                pid: abi::visible(birth.pid),
            };
            let described = QueuePair {
                id: id.clone(),
                comm: abi::text(&birth.comm),
                transport: Some(transport_name(birth.qp_type as u8)),
                ..QueuePair::default()
            };
            sink(Event::Rdma(rdma::Event::QueuePair(Box::new(described))));
            sink(Event::Rdma(rdma::Event::QueuePairGone(id)));
        }
    }
}

fn sees_consumers(context: &Context) -> bool {
    context.target.config.kind == abi::TARGET_ALL
}

impl FlowObject {
    fn load(
        bytes: &[u8],
        btf: &KernelBtf,
        context: &Context,
        constants: &[(&str, &[u8])],
    ) -> Result<Self> {
        let settings = LoadSettings {
            constants,
            ..LoadSettings::default()
        };
        let mut object = BpfObject::load_for_target(bytes, btf, &context.target, settings)?;
        Ok(Self {
            flows: Flows::new(&mut object, Source::Kernel)?,
            object,
            changes: None,
        })
    }
}

fn attach_tracepoints(context: &Context) -> Result<Vec<FlowObject>> {
    require_privilege()?;
    let btf = KernelBtf::load()?;
    let mut loaded = FlowObject::load(embedded!("rdma/module_tracepoints"), &btf, context, &[])?;
    let object = &mut loaded.object;
    object.attach_raw_tracepoint("cordon_qp_gone", "cordon_qp_destroy")?;
    object.attach_raw_tracepoint("cordon_qp_new", "cordon_qp_create")?;
    object.attach_raw_tracepoint("cordon_send", "cordon_post_send")?;
    object.watch_for_skips("cordon_send");
    loaded.changes = Some(object.take_map("cordon_changes")?);
    Ok(vec![loaded])
}

fn attach_responder(context: &Context) -> Result<Vec<FlowObject>> {
    let cgroup_id = match &context.target.cgroup {
        Some(folder) => folder
            .metadata()
            .map_err(Error::io("read the target cgroup"))?
            .ino(),
        None => 0,
    };
    let settings = LoadSettings {
        constants: &[("target_cgroup_id", &cgroup_id.to_ne_bytes())],
        ..LoadSettings::default()
    };
    let btf = KernelBtf::with_module(SOFT_ROCE)?;
    let programs = embedded!("rdma/soft_roce_responder");
    let mut object = BpfObject::load_for_target(programs, &btf, &context.target, settings)?;
    object.attach_kprobe("cordon_qp_gone", "rxe_destroy_qp")?;
    object.attach_kprobe("cordon_qp_change", "rxe_modify_qp")?;
    object.attach_kprobe("cordon_request", "rxe_resp_queue_pkt")?;
    Ok(vec![FlowObject {
        flows: Flows::of_responder(&mut object)?,
        object,
        changes: None,
    }])
}

fn attach_kprobes(
    context: &Context,
    module: &str,
    post_send: &str,
    skips_outstanding: bool,
) -> Result<Vec<FlowObject>> {
    require_privilege()?;
    // A driver's types include its own copy of the core's.
    let btf = KernelBtf::with_module(module)?;
    let mut all = Vec::new();
    if module == SOFT_ROCE {
        let constants: [(_, &[u8]); 1] = [("skips_outstanding", &[skips_outstanding.into()])];
        let mut posts =
            FlowObject::load(embedded!("rdma/soft_roce_posts"), &btf, context, &constants)?;
        let object = &mut posts.object;
        object.attach_kprobe("cordon_qp_gone", "rxe_destroy_qp")?;
        object.attach_kprobe("cordon_qp_new", "rxe_create_qp")?;
        object.attach_kprobe("cordon_doorbell", post_send)?;
        object.watch_for_skips("cordon_doorbell");
        all.push(posts);
    }
    if sees_consumers(context) {
        let mut consumers =
            FlowObject::load(embedded!("rdma/kernel_consumers"), &btf, context, &[])?;
        let object = &mut consumers.object;
        object.attach_kprobe("cordon_qp_gone", "ib_destroy_qp_user")?;
        object.attach_kprobe("cordon_posted", post_send)?;
        object.attach_kprobe("cordon_posting", post_send)?;
        object.watch_for_skips("cordon_posting");
        all.push(consumers);
    }
    Ok(all)
}

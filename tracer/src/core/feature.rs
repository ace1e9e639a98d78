//! How a job plugs into the tracer.
//!
//! A job defines a [`Feature`], which is all that the rest of cordon needs to know of it, and a
//! struct of options that implements [`FeatureOptions`]. To turn the feature on is to put those
//! options among a session's [`SessionOptions`]. A caller that knows the job fills them in itself,
//! and one that knows only its name takes the defaults.

use std::any::Any;

use cordon_model::{Event, ProbeStatus, RunInfo, Target};

use crate::core::bpf::{Context, require_privilege};
use crate::core::error::Result;
use crate::core::preload::Library;
use crate::core::probe::Probe;
use crate::core::supervisor::SignalRole;

/// A job, as the tracer lists it.
pub struct Feature {
    /// As `--features` spells it.
    pub name: &'static str,
    pub default_options: fn(&Target) -> Box<dyn FeatureOptions>,
    /// Adds the job's lines to `cordon doctor`.
    pub examine: fn(&mut Checkup),
    /// What it preloads into programs, for `make install`.
    pub libraries: &'static [Library],
}

/// One feature's options, and the way from them to its probes.
pub trait FeatureOptions: Any + Send {
    /// The name of the [`Feature`].
    fn name(&self) -> &'static str;

    /// Whether the session must fail if cordon may not load BPF programs.
    fn needs_bpf(&self, target: &Target) -> bool;

    /// Nothing is read until every feature has attached, so one whose buffers fill quickly waits
    /// for the others.
    fn attaches_last(&self) -> bool {
        false
    }

    fn attach(&self, target: &Target, context: &Context, startup: &mut Startup) -> Result<()>;
}

/// What the features add to as they attach.
pub struct Startup {
    pub probes: Vec<Box<dyn Probe>>,
    /// The session's first event.
    pub run: RunInfo,
    /// The events that follow it.
    pub events: Vec<Event>,
}

/// The features' lines of `cordon doctor`, in the order in which they are printed.
#[derive(Default)]
pub struct Checkup {
    /// Whether this host can be traced at all.
    pub essentials: Vec<ProbeStatus>,
    /// What tracing has to do without on this host.
    pub shortfalls: Vec<ProbeStatus>,
    /// All else. Most lines belong here.
    pub details: Vec<ProbeStatus>,
}

/// Whom a session observes, and with which features. One that is left out loads nothing.
pub struct SessionOptions {
    pub target: Target,
    pub signal_role: SignalRole,
    features: Vec<Box<dyn FeatureOptions>>,
}

impl SessionOptions {
    /// With no feature.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            signal_role: SignalRole::default(),
            features: Vec::new(),
        }
    }

    /// Adds a feature. Features attach in the order in which they were added.
    pub fn with(mut self, options: impl FeatureOptions) -> Self {
        self.features.push(Box::new(options));
        self
    }

    /// Makes these the features, in this order. Each keeps the options that it has here, or else
    /// gets its defaults.
    pub fn select<'a>(&mut self, features: impl IntoIterator<Item = &'a Feature>) {
        let mut given = std::mem::take(&mut self.features);
        for feature in features {
            let position = given
                .iter()
                .position(|options| options.name() == feature.name);
            self.features.push(match position {
                Some(position) => given.remove(position),
                None => (feature.default_options)(&self.target),
            });
        }
    }

    /// A feature's options, if it is on.
    pub fn get_mut<T: FeatureOptions>(&mut self) -> Option<&mut T> {
        self.features
            .iter_mut()
            .find_map(|options| (options.as_mut() as &mut dyn Any).downcast_mut())
    }

    /// For a caller with other privileged work to do first, whose error would hide the real cause.
    pub fn check_privilege(&self) -> Result<()> {
        for options in &self.features {
            if options.needs_bpf(&self.target) {
                return require_privilege();
            }
        }
        Ok(())
    }

    pub(super) fn in_attach_order(&self) -> Vec<&dyn FeatureOptions> {
        let mut features: Vec<_> = self.features.iter().map(Box::as_ref).collect();
        features.sort_by_key(|options| options.attaches_last());
        features
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct FakeOptions {
        name: &'static str,
        is_default: bool,
    }

    impl FeatureOptions for FakeOptions {
        fn name(&self) -> &'static str {
            self.name
        }

        fn needs_bpf(&self, _: &Target) -> bool {
            false
        }

        fn attaches_last(&self) -> bool {
            self.name == "busy"
        }

        fn attach(&self, _: &Target, _: &Context, _: &mut Startup) -> Result<()> {
            Ok(())
        }
    }

    fn given(name: &'static str) -> FakeOptions {
        FakeOptions {
            name,
            is_default: false,
        }
    }

    fn feature(name: &'static str) -> Feature {
        Feature {
            name,
            default_options: |_| {
                Box::new(FakeOptions {
                    name: "new",
                    is_default: true,
                })
            },
            examine: |_| {},
            libraries: &[],
        }
    }

    #[test]
    fn a_selected_feature_keeps_its_options_or_gets_its_defaults_and_the_rest_are_dropped() {
        let mut options = SessionOptions::new(Target::All)
            .with(given("unwanted"))
            .with(given("busy"));
        options.select(&[feature("busy"), feature("new")]);

        let attached: Vec<_> = options
            .in_attach_order()
            .iter()
            .map(|options| options.name())
            .collect();
        assert_eq!(attached, ["new", "busy"]);
        let first = options.get_mut::<FakeOptions>().unwrap();
        assert_eq!((first.name, first.is_default), ("busy", false));
    }
}

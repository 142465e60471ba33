//! Special registers.

use super::{Decoded, Decoder, Value};
use crate::program::{Action, Uniform, fixed};

impl Decoder<'_, '_> {
    pub fn lane(&mut self) -> Value {
        self.fast([Value::row(fixed::THREAD)], |thread: u32| thread % 32)
    }

    /// `component` is empty where the name has none.
    pub(super) fn special(&mut self, name: &str, component: &str) -> Decoded<Option<Value>> {
        match (name, component) {
            ("%reserved_smem_offset_1", "") => {
                Ok(Some(Value::constant(self.linker.reserved_shared()? as u32)))
            }
            ("%envreg1" | "%envreg2", "") => {
                Err("cooperative launches, which `grid.sync()` needs, are not supported".into())
            }
            _ => Ok(self.launch_register(name, component)),
        }
    }

    fn launch_register(&mut self, name: &str, component: &str) -> Option<Value> {
        let axis = ["x", "y", "z"].iter().position(|&axis| axis == component);
        let thread = Value::row(fixed::THREAD);
        let uniform = match (name, axis) {
            ("%tid", Some(axis)) => return Some(Value::row(fixed::THREAD_X + axis as u32)),
            ("%ntid", Some(axis)) => Uniform::BlockExtent(axis),
            // Every block is a cluster of its own.
            ("%ctaid" | "%clusterid", Some(axis)) => Uniform::BlockIndex(axis),
            ("%nctaid" | "%nclusterid", Some(axis)) => Uniform::GridExtent(axis),
            ("%cluster_ctaid", Some(_)) => return Some(Value::constant(0)),
            ("%cluster_nctaid", Some(_)) => return Some(Value::constant(1)),
            _ if !component.is_empty() => return None,
            ("%dynamic_smem_size", _) => Uniform::DynamicSharedBytes,
            ("%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo", _) => Uniform::Clock,
            ("%clock_hi" | "%globaltimer_hi", _) => {
                return Some(self.compute(Action::Read(Uniform::Clock), &[], true).high.into());
            }
            ("%total_smem_size", _) => Uniform::SharedBytes,
            ("%smid" | "%is_explicit_cluster" | "%gridid" | "%cluster_ctarank", _) => {
                return Some(Value::constant(0));
            }
            ("%nsmid" | "%cluster_nctarank", _) => return Some(Value::constant(1)),
            ("WARP_SZ", _) => return Some(Value::constant(32)),
            ("%nwarpid", _) => return Some(Value::constant(64)),
            ("%laneid", _) => return Some(self.lane()),
            ("%warpid", _) => return Some(self.fast([thread], |thread: u32| thread / 32)),
            _ => {
                let pattern: fn(u32) -> u32 = match name {
                    "%lanemask_eq" => |bit| bit,
                    "%lanemask_lt" => |bit| bit - 1,
                    "%lanemask_le" => |bit| bit | (bit - 1),
                    "%lanemask_ge" => |bit| !(bit - 1),
                    "%lanemask_gt" => |bit| !(bit | (bit - 1)),
                    _ => return None,
                };
                return Some(self.slow([thread], move |thread: u32| pattern(1 << (thread % 32))));
            }
        };
        Some(self.compute(Action::Read(uniform), &[], true))
    }
}

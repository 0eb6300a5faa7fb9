//! What every node knows of itself, whether or not it runs the engine.

use std::time::Duration;

use wardmq_admin::{Admin, EngineMetrics};
use wardmq_cluster::Figures;

use crate::process::{max_descriptors, node_name, open_descriptors};

pub(super) struct Identity {
    pub(super) cluster: String,
    pub(super) node: String,
}

impl Identity {
    pub(super) fn new(cluster: String, member: Option<&Figures>) -> Self {
        Self { cluster, node: member.map_or_else(|| node_name().into(), |it| format!("wardmq@{}", it.name)) }
    }
}

pub(super) struct Node {
    pub(super) uptime: Duration,
    pub(super) resident: Option<u64>,
    pub(super) watermark: Option<u64>,
    pub(super) memory_alarm: bool,
    pub(super) free_disk: Option<u64>,
    pub(super) min_free_disk: u64,
    pub(super) disk_alarm: bool,
    pub(super) open_descriptors: Option<usize>,
    pub(super) max_descriptors: Option<u64>,
    pub(super) unreachable_members: u64,
}

impl Node {
    pub(super) fn serving(
        admin: &Admin,
        EngineMetrics { alarms, store, .. }: &EngineMetrics,
        member: Option<&Figures>,
    ) -> Self {
        Self {
            uptime: member.map_or_else(|| admin.uptime(), |member| member.uptime),
            resident: alarms.resident,
            watermark: alarms.watermark,
            memory_alarm: alarms.memory,
            free_disk: Some(store.free_disk_bytes),
            min_free_disk: store.min_free_disk_bytes,
            disk_alarm: alarms.disk,
            open_descriptors: open_descriptors(),
            max_descriptors: max_descriptors(),
            unreachable_members: member.map_or(0, unreachable_members),
        }
    }

    /// It holds no publisher back, so its alarms say only that it is past a limit.
    pub(super) fn following(member: &Figures, watermark: Option<u64>) -> Self {
        let resident = wardmq_admin::resident_memory();
        Self {
            uptime: member.uptime,
            resident,
            watermark,
            memory_alarm: resident.zip(watermark).is_some_and(|(resident, watermark)| resident > watermark),
            free_disk: member.free_disk_bytes,
            min_free_disk: member.min_free_disk_bytes,
            disk_alarm: member.free_disk_bytes.is_some_and(|free| free < member.min_free_disk_bytes),
            open_descriptors: open_descriptors(),
            max_descriptors: max_descriptors(),
            unreachable_members: unreachable_members(member),
        }
    }
}

fn unreachable_members(member: &Figures) -> u64 {
    member.members.saturating_sub(member.reachable_members)
}

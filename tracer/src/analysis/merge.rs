//! Several recordings, such as one for each host of a job, as one.

use crate::model::{
    FrameId, KindId, Nanos, Note, ProcessId, Recording, Severity, SiteId, StackId, ThreadId, Tick,
    TickId,
};

/// Joins recordings on the wall clock. A process's name gains `@host` if the hosts differ.
pub fn merge(mut parts: Vec<Recording>) -> Recording {
    if parts.len() <= 1 {
        return parts.pop().unwrap_or_default();
    }
    parts.sort_by_key(|part| part.header.started);
    let mut hosts: Vec<String> = parts.iter().map(|part| part.header.host.clone()).collect();
    hosts.sort();
    hosts.dedup();
    let mut whole = Recording { header: parts[0].header.clone(), complete: true, ..<_>::default() };
    whole.header.host = hosts.join(", ");
    let mut text = format!(
        "{} recordings are joined by their hosts' clocks. Their combined peak is taken from each \
         one's latest totals, which are up to a second apart.",
        parts.len()
    );
    if parts.iter().any(|part| part.mode() != parts[0].mode()) {
        text.push_str(" Their modes differ; the first one's is shown.");
    }
    let mut ticks = Vec::new();
    for (number, mut part) in parts.into_iter().enumerate() {
        if hosts.len() > 1 {
            for process in &mut part.processes {
                process.name = format!("{}@{}", process.name, part.header.host);
                process.host = Some(part.header.host.clone());
            }
        }
        delay(&mut part, whole.header.started);
        renumber(&mut part, &mut whole);
        ticks.extend(part.ticks.drain(..).enumerate().map(|(index, tick)| (number, index, tick)));
        append(&mut whole, part);
    }
    whole.ticks = interleave(ticks);
    whole.mode_changes.sort_by_key(|change| change.time);
    whole.incidents.sort_by_key(|incident| incident.time);
    whole.snapshots.sort_by_key(|snapshot| snapshot.time);
    whole.notes.push(Note { time: 0, severity: Severity::Info, text });
    whole
}

fn delay(part: &mut Recording, origin: Nanos) {
    let by = part.header.started - origin;
    let shift = |time: &mut Nanos| *time = time.saturating_add(by);
    for process in &mut part.processes {
        shift(&mut process.started);
        process.ended.iter_mut().for_each(|(time, _)| shift(time));
    }
    for tick in &mut part.ticks {
        shift(&mut tick.end);
        tick.peak.iter_mut().for_each(|peak| shift(&mut peak.time));
    }
    for incident in &mut part.incidents {
        shift(&mut incident.time);
        incident.recent_ops.iter_mut().for_each(|op| shift(&mut op.time));
    }
    part.mode_changes.iter_mut().for_each(|change| shift(&mut change.time));
    part.notes.iter_mut().for_each(|note| shift(&mut note.time));
    part.snapshots.iter_mut().for_each(|snapshot| shift(&mut snapshot.time));
    part.spans.iter_mut().for_each(|span| shift(&mut span.start));
    part.span_totals.iter_mut().for_each(|totals| shift(&mut totals.time));
}

/// Moves the part's ids past those of `whole`, which gains the kinds that it lacks.
fn renumber(part: &mut Recording, whole: &mut Recording) {
    let mut kinds = Vec::new();
    for kind in part.kinds.drain(..) {
        let known = whole.kinds.iter().position(|known| *known == kind);
        kinds.push(KindId::from_index(known.unwrap_or(whole.kinds.len())));
        whole.kinds.extend(known.is_none().then_some(kind));
    }
    let kind = |id: &mut KindId| *id = kinds[id.index()];
    let frame = |id: &mut FrameId| id.0 += whole.frames.len() as u32;
    let stack = |id: &mut StackId| id.0 += if id.0 == 0 { 0 } else { whole.nodes.len() as u32 };
    let process = |id: &mut ProcessId| id.0 += whole.processes.len() as u32;
    let thread = |id: &mut ThreadId| id.0 += whole.threads.len() as u32;
    let site = |id: &mut SiteId| id.0 += whole.sites.len() as u32;
    for node in &mut part.nodes {
        stack(&mut node.caller);
        frame(&mut node.frame);
    }
    for own in &mut part.processes {
        process(&mut own.id);
        own.parent.iter_mut().for_each(process);
    }
    for own in &mut part.threads {
        thread(&mut own.id);
        process(&mut own.process);
    }
    for own in &mut part.sites {
        thread(&mut own.thread);
        stack(&mut own.stack);
        own.kind.iter_mut().for_each(kind);
    }
    for tick in &mut part.ticks {
        let at_peak = tick.peak.iter_mut().flat_map(|peak| &mut peak.sites);
        let amounts = tick.allocated.iter_mut().chain(&mut tick.freed_by).chain(at_peak);
        amounts.for_each(|row| site(&mut row.site));
        tick.freed.iter_mut().chain(&mut tick.dropped).for_each(|row| site(&mut row.site));
        tick.on_cpu.iter_mut().chain(&mut tick.off_cpu).for_each(|row| site(&mut row.site));
        tick.usage.iter_mut().for_each(|usage| process(&mut usage.process));
        tick.highs.retain(|high| high.process.is_some());
        for high in &mut tick.highs {
            high.process.iter_mut().for_each(process);
            high.kind.iter_mut().for_each(kind);
        }
    }
    for incident in &mut part.incidents {
        process(&mut incident.process);
        incident.threads.iter_mut().for_each(|thread| stack(&mut thread.stack));
        incident.recent_ops.iter_mut().for_each(|op| stack(&mut op.stack));
        for block in incident.block.iter_mut().chain(&mut incident.neighbours) {
            stack(&mut block.allocated_at);
            block.freed_at.iter_mut().for_each(stack);
        }
    }
    part.spans.iter_mut().for_each(|span| thread(&mut span.thread));
    part.span_totals.iter_mut().for_each(|totals| process(&mut totals.process));
}

fn append(whole: &mut Recording, part: Recording) {
    whole.header.cpu |= part.header.cpu;
    whole.header.wall |= part.header.wall;
    whole.header.free_stacks &= part.header.free_stacks;
    whole.header.op_patterns.extend(part.header.op_patterns);
    whole.complete &= part.complete;
    whole.frames.extend(part.frames);
    whole.nodes.extend(part.nodes);
    whole.processes.extend(part.processes);
    whole.threads.extend(part.threads);
    whole.sites.extend(part.sites);
    whole.mode_changes.extend(part.mode_changes);
    whole.notes.extend(part.notes);
    whole.snapshots.extend(part.snapshots);
    whole.incidents.extend(part.incidents);
    whole.spans.extend(part.spans);
    whole.span_totals.extend(part.span_totals);
}

/// Orders the ticks, each given with its recording and its index there, and restates ages.
fn interleave(mut ticks: Vec<(usize, usize, Tick)>) -> Vec<Tick> {
    ticks.sort_by_key(|(_, _, tick)| tick.end);
    let mut places: Vec<Vec<u32>> = Vec::new();
    let restate = |(place, (part, index, mut tick)): (usize, (usize, usize, Tick))| {
        places.resize(places.len().max(part + 1), Vec::new());
        places[part].push(place as u32);
        for row in tick.freed.iter_mut().chain(&mut tick.dropped) {
            let (first, last) = row.born(TickId::from_index(index));
            row.max_age = place as u32 - places[part][first.index()];
            row.min_age = place as u32 - places[part][last.index()];
        }
        tick
    };
    ticks.into_iter().enumerate().map(restate).collect()
}

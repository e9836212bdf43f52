//! Telling the kernel of a JVM.

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData};
use tracer_common::jvm::Layout;

use super::Kernel;

impl Kernel {
    fn jvms(&mut self) -> Result<HashMap<&mut MapData, u64, [u8; size_of::<Layout>()]>> {
        Ok(self.ebpf.map_mut("JVMS").context("no map JVMS")?.try_into()?)
    }

    pub fn add_jvm(&mut self, image: u64, layout: Layout) -> Result<()> {
        Ok(self.jvms()?.insert(image, bytemuck::cast::<_, [u8; _]>(layout), 0)?)
    }

    pub fn remove_jvm(&mut self, image: u64) {
        let _ = self.jvms().map(|mut jvms| jvms.remove(&image));
    }
}

//! `--http`, as `sentinel pipeline` and `sentinel receive` share it.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use sentinel_watch::{Subject, Watch};

use crate::invocation;
use crate::settings::socket_address;

const DEFAULT_PORT: u16 = 9341;

#[derive(clap::Args)]
#[command(next_help_heading = "Watching", about = None, long_about = None)]
pub struct WatchArgs {
    /// Serve a status page, /metrics and /image.png, with no authentication. A port alone is on loopback
    #[arg(long, value_parser = address, value_name = "[ADDRESS:]PORT")]
    http: Option<SocketAddr>,
}

impl WatchArgs {
    /// The arguments are those of a [`Subject`].
    pub fn open(
        &self,
        title: &'static str,
        images: &'static str,
        losses: &'static [&'static str],
    ) -> Result<Watch> {
        let settings = invocation::get().settings.clone();
        let mut watch = Watch::new(Subject { title, settings, images, losses });
        if let Some(address) = self.http {
            let served =
                watch.serve(address).with_context(|| format!("cannot serve HTTP on {address}"));
            log!("serving http://{}/", served?);
        }
        Ok(watch)
    }
}

fn address(text: &str) -> Result<SocketAddr> {
    match text.strip_prefix(':').unwrap_or(text).parse::<u64>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, u16::try_from(port)?).into()),
        Err(_) => socket_address(text, DEFAULT_PORT),
    }
}

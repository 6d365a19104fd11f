//! Picks up new certificates without a restart.
//!
//! The check is made when a connection needs them, so an idle listener has no task or timer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::material::Material;
use crate::config::{Config, LiveConfig};
use crate::host::Host;

/// How long the files are believed to be unchanged.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Build<T> = Arc<dyn Fn(&Material, &Config) -> Result<T> + Send + Sync>;

pub struct Reloading<T> {
    host: Host,
    config: LiveConfig,
    listener: String,
    build: Build<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    current: Arc<T>,
    /// What the last check saw, even if it could not be used.
    material: Arc<Material>,
    config: Arc<Config>,
    checked: Instant,
}

impl<T: Send + Sync + 'static> Reloading<T> {
    pub fn new(
        host: &Host,
        config: &LiveConfig,
        listener: &str,
        build: impl Fn(&Material, &Config) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let settings = config.get().for_listener(listener);
        let material = Arc::new(Material::read(&settings));
        let current = Arc::new(build(&material, &settings)?);
        let state = State { current, material, config: config.get(), checked: Instant::now() };
        Ok(Self {
            host: host.clone(),
            config: config.clone(),
            listener: listener.into(),
            build: Arc::new(build),
            state: Mutex::new(state),
        })
    }

    pub async fn get(&self) -> Arc<T> {
        let mut state = self.state.lock().await;
        let config = self.config.get();
        if Arc::ptr_eq(&config, &state.config) && state.checked.elapsed() < CHECK_INTERVAL {
            return state.current.clone();
        }
        let settings = config.for_listener(&self.listener);
        let (build, previous) = (self.build.clone(), state.material.clone());
        let check = move || {
            let material = Material::read(&settings);
            (material != *previous).then(|| (build(&material, &settings), material))
        };
        if let Some((built, material)) = self.host.blocking(check).await {
            state.material = Arc::new(material);
            let listener = &self.listener;
            match built {
                Ok(built) => {
                    tracing::info!(listener, "Reloaded the certificates");
                    state.current = Arc::new(built);
                }
                Err(error) => tracing::warn!(listener, "Keeping the old certificates: {error:#}"),
            }
        }
        (state.config, state.checked) = (config, Instant::now());
        state.current.clone()
    }
}

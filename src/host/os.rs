//! The calls that differ between operating systems, each with a portable fallback.

#[cfg(all(target_os = "linux", not(feature = "portable")))]
pub use linux::*;
#[cfg(any(not(target_os = "linux"), feature = "portable"))]
pub use portable::*;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// Left alone, glibc comes to keep freed blocks of up to 32 MiB, in a heap for each thread. Large
/// requests would then leave the process far above its memory budget.
#[allow(unsafe_code, reason = "neither std nor rustix has this call")]
pub fn return_large_blocks_when_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes two integers, and glibc changes the settings under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}

/// Blocks. glibc otherwise keeps the pages of freed small blocks for good, in a heap for each thread.
#[allow(unsafe_code, reason = "neither std nor rustix has this call")]
pub fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes an integer, and glibc locks each heap while it looks at it.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod linux {
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::{AsFd, AsRawFd};
    use std::path::Path;
    use std::sync::LazyLock;

    use tokio::net::TcpStream;

    pub const HAS_SENDFILE: bool = true;

    pub fn send_file(
        socket: &TcpStream,
        file: &File,
        position: u64,
        len: usize,
    ) -> io::Result<usize> {
        transfer(socket, file, position, len)
    }

    /// Sending to `/dev/null` waits for cold pages and copies nothing.
    pub fn warm(file: &File, mut position: u64, len: usize) -> io::Result<()> {
        static NULL: LazyLock<Option<File>> =
            LazyLock::new(|| File::options().write(true).open("/dev/null").ok());
        let Some(null) = NULL.as_ref().filter(|_| !is_cached(file, position, len)) else {
            return Ok(());
        };
        let end = position + len as u64;
        while position < end {
            position += transfer(null, file, position, (end - position) as usize)? as u64;
        }
        Ok(())
    }

    /// Asks `cachestat` (Linux 6.5), which costs far less than touching each page.
    #[expect(unsafe_code, reason = "neither std nor rustix has this call")]
    fn is_cached(file: &File, position: u64, len: usize) -> bool {
        const SYS_CACHESTAT: libc::c_long = 451;
        let page = rustix::param::page_size() as u64;
        let pages = (position + len as u64).div_ceil(page) - position / page;
        // The kernel's `cachestat_range`, and its `cachestat`, which begins with the cached pages.
        let (range, mut counts) = ([position, len as u64], [0u64; 5]);
        // SAFETY: both arrays have the layout of those structs and outlive the call, which writes
        // only to `counts`.
        let status = unsafe {
            libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0)
        };
        status == 0 && counts[0] == pages
    }

    fn transfer(to: impl AsFd, file: &File, mut position: u64, len: usize) -> io::Result<usize> {
        match rustix::fs::sendfile(to, file, Some(&mut position), len)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            sent => Ok(sent),
        }
    }

    /// `RWF_DONTCACHE`, which Linux has from 6.14 on, for some file systems. Unlike `O_DIRECT`
    /// it needs no alignment and does not wait for the device.
    ///
    /// It stops at the last page boundary, and leaves a partial page to a cached write. Otherwise
    /// the next append would have to read that page back.
    pub fn write_uncached_at(
        file: &File,
        parts: &[io::IoSlice<'_>],
        position: u64,
    ) -> io::Result<usize> {
        use rustix::io::{Errno, ReadWriteFlags, pwritev2};
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let partial = (position + len as u64) % rustix::param::page_size() as u64;
        let mut left = len.saturating_sub(partial as usize);
        if left == 0 {
            return super::write_at(file, parts, position);
        }
        let whole_pages = parts.iter().map(|part| {
            let kept = part.len().min(left);
            left -= kept;
            io::IoSlice::new(&part[..kept])
        });
        let whole_pages: Vec<_> = whole_pages.collect();
        match pwritev2(file, &whole_pages, position, ReadWriteFlags::from_bits_retain(0x80)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => super::write_at(file, parts, position),
            written => Ok(written?),
        }
    }

    pub fn sync_file_system(dir: &Path) -> io::Result<()> {
        Ok(rustix::fs::syncfs(File::open(dir)?)?)
    }

    pub fn boot_id() -> Option<String> {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
    }
}

#[cfg(any(not(target_os = "linux"), feature = "portable"))]
mod portable {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    use tokio::net::TcpStream;

    pub use super::write_at as write_uncached_at;

    pub const HAS_SENDFILE: bool = false;

    pub fn send_file(_: &TcpStream, _: &File, _: u64, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Without `sendfile`, ranges are read off the reactor as they are sent.
    pub fn warm(_: &File, _: u64, _: usize) -> io::Result<()> {
        Ok(())
    }

    pub fn sync_file_system(_: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn boot_id() -> Option<String> {
        None
    }
}

#[cfg(unix)]
mod unix {
    use std::fs::{DirBuilder, File, OpenOptions};
    use std::io::{self, IoSlice};
    use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
    use std::path::Path;

    use rustix::buffer::spare_capacity;
    use rustix::io::{pread, retry_on_intr};
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    pub fn private_file(options: &mut OpenOptions) -> &mut OpenOptions {
        options.mode(0o600)
    }

    pub fn private_dir(builder: &mut DirBuilder) -> &mut DirBuilder {
        builder.mode(0o700)
    }

    pub fn read_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
        file.read_exact_at(buffer, position)
    }

    /// Spares the zeroing of a buffer, which costs nearly as much as the read.
    pub fn read_range(file: &File, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = position + bytes.len() as u64;
            if retry_on_intr(|| pread(file, spare_capacity(&mut bytes), at))? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }

    /// Takes a shared lock of the kind that Java takes, or fails as [`io::ErrorKind::WouldBlock`].
    pub fn lock_against_java(path: &Path) -> io::Result<File> {
        let file = File::open(path)?;
        match rustix::fs::fcntl_lock(&file, rustix::fs::FlockOperation::NonBlockingLockShared) {
            Err(rustix::io::Errno::ACCESS) => Err(io::ErrorKind::WouldBlock.into()),
            locked => Ok(locked.map(|()| file)?),
        }
    }

    pub fn write_at(file: &File, parts: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        Ok(rustix::io::pwritev(file, parts, position)?)
    }

    pub fn sync_dir(path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    /// Lifts the soft limit, often 1,024, as far as the system allows. Java does the same.
    pub fn raise_open_file_limit() {
        let limit = getrlimit(Resource::Nofile);
        // macOS reports no hard limit, but refuses more than 10,240.
        let current = limit.maximum.or(Some(10_240)).max(limit.current);
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }

    /// How many descriptors this process may hold.
    pub fn open_file_limit() -> u64 {
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::{DirBuilder, File, OpenOptions};
    use std::io::{self, IoSlice};
    use std::os::windows::fs::FileExt;
    use std::path::Path;

    /// Files inherit their directory's access list.
    pub fn private_file(options: &mut OpenOptions) -> &mut OpenOptions {
        options
    }

    pub fn private_dir(builder: &mut DirBuilder) -> &mut DirBuilder {
        builder
    }

    pub fn read_at(file: &File, mut buffer: &mut [u8], mut position: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let read = file.seek_read(buffer, position)?;
            if read == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            buffer = &mut buffer[read..];
            position += read as u64;
        }
        Ok(())
    }

    pub fn lock_against_java(path: &Path) -> io::Result<File> {
        let file = File::open(path)?;
        file.try_lock_shared()?;
        Ok(file)
    }

    pub fn write_at(file: &File, parts: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        file.seek_write(&parts[0], position)
    }

    /// NTFS logs directory changes, and flushes that log with the next file that is synced.
    pub fn sync_dir(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub fn raise_open_file_limit() {}

    /// Windows allows about 16 million handles.
    pub fn open_file_limit() -> u64 {
        1 << 24
    }
}

# `cargo xtask dist` gives this the files of the .deb, under `tree`, and their list.
Name: shaper
Version: %{release_version}
Release: 1
Summary: Per-source packet rate limiter and shaper for Linux, on XDP and tc
License: MIT OR Apache-2.0
AutoReqProv: no

%global __os_install_post %{nil}
%global _build_id_links none

%description
shaper limits what each source may send to a network interface, and keeps known clients working
through a flood of forged addresses.

%install
cp -a %{tree}/. %{buildroot}

%post -f %{scripts}/postinst

%preun -f %{scripts}/prerm

%files -f %{list}
%dir /etc/shaper
%config(noreplace) /etc/shaper/*
/usr/share/shaper
%doc /usr/share/doc/shaper
